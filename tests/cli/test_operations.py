import asyncio
import json
import signal
import subprocess
import sys

import pytest
from kit import ROOT, ask, cli, make_router

RULES, MODELS = ROOT / "examples/rules.yaml", ROOT / "examples/models.yaml"
EVENT = json.dumps({"source": "amd", "type": "machine-unavailable"})


def test_budget_and_route(capsys, location):
    async def spend():
        async with make_router(store=location, daily_tokens=1000, store_timeout=30)[0] as router:
            await ask(router)
            await router.tasks.submit("life_event", "I moved house.")
            return router.guard.used

    used = asyncio.run(spend())
    _, [spent], _ = cli(capsys, "budget", "--store", location, "--json")
    assert (spent["used"], spent["remaining"]) == (used, 1000 - used)
    assert (spent["by_scene"], spent["by_tier"]) == ({"dialogue_main": used}, {"high": used})
    assert f"{used} tokens used" in cli(capsys, "budget", "--store", location)[1][0]
    _, [route], _ = cli(
        capsys, "route", "dialogue_main", "--store", location, "--tokens", 999, "--json"
    )
    assert route["effective"] == "standard"
    assert "budget" in cli(capsys, "route", "translate", "--config", MODELS, "--used", 10**7)[1][0]
    assert cli(capsys, "route", "nap")[0] == 1
    assert cli(capsys, "tasks", "results", "--store", location)[:2] == (0, [])


def test_rules_and_approvals(capsys, location, monkeypatch):
    def pickup(*arguments):
        return cli(capsys, *arguments, "--store", location, "--json")

    def fire():
        return pickup("rules", "fire", RULES, "--room", "outbound-1", "--event", EVENT)[1]

    assert pickup("rules", "check", RULES)[1] == [{"ok": True, "rules": 4}]
    [run] = fire()
    assert (run["rule"], run["status"], run["gear"]) == ("drop-dead-numbers", "GATE_REQUIRED", "G2")
    assert [card["kind"] for card in pickup("approvals", "list")[1]] == [
        "confirmation",
        "escalation",
    ]
    assert pickup("approvals", "reject", run["card"])[1][0]["state"] == "rejected"
    assert pickup("approvals", "approve", run["escalation"])[0] == 0
    for name in ("USER", "LOGNAME", "SUDO_USER"):
        monkeypatch.setenv(name, "another")
    code, _, err = pickup("approvals", "approve", run["escalation"])
    assert (code, "second person" in err) == (1, True)
    monkeypatch.setattr("livekit.plugins.pickup.cli.approvals.account", lambda: "another")
    assert pickup("approvals", "approve", run["escalation"])[1][0]["state"] == "approved"
    [again] = pickup("rules", "replay", run["run_id"])[1]
    assert (again["gear"], again["detail"]) == ("G4", "hang_up needs a live call")
    assert pickup("approvals", "revoke", "drop-dead-numbers")[0] == 0
    pickup("rules", "pause", "drop-dead-numbers")
    assert (fire(), [r["paused"] for r in pickup("rules", "list")[1]]) == (
        [],
        [True, False, False, False],
    )
    pickup("rules", "resume", "drop-dead-numbers")
    assert fire()[0]["status"] == "GATE_REQUIRED"
    assert pickup("rules", "audit")[1][0]["run_id"] == run["run_id"]
    for command in (("rules", "list"), ("rules", "audit"), ("approvals", "list")):
        assert "drop-dead-numbers" in "".join(cli(capsys, *command, "--store", location)[1])


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("gear: G4", "gear: G9", "'drop-dead-numbers': gear"),
        ("action: hang_up", "action: hangup", "'drop-dead-numbers': action"),
        ("room:", "rooom:", "'drop-dead-numbers': rooom"),
        ('op: ">"', "op: about", "'mark-long-calls': trigger.op"),
        ("label: long", "name: long", "'mark-long-calls': params.label"),
        ("0 2 * * *", "0 2 30 2 *", "'nightly-flush': trigger.cron"),
        ("kind: schedule", "kind: timer", "'nightly-flush': trigger.kind"),
        ("id: page-on-crisis", "id: nightly-flush", "'nightly-flush': id"),
    ],
)
def test_mistake_names_its_rule_and_key(capsys, tmp_path, old, new, named):
    (path := tmp_path / "rules.yaml").write_text(RULES.read_text().replace(old, new))
    code, _, err = cli(capsys, "rules", "check", path)
    assert (code, named in err, err.count("\n")) == (1, True, 1)


def test_scheduler_runs_until_stopped(tmp_path):
    rule = {"id": "beat", "trigger": {"kind": "schedule", "every": 999}, "action": "flush_batch"}
    (path := tmp_path / "rules.yaml").write_text(json.dumps({"rules": [rule]}))
    command = [sys.executable, "-m", "livekit.plugins.pickup.cli", "rules", "run", path, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as scheduler:
        run = json.loads(scheduler.stdout.readline())
        scheduler.send_signal(signal.SIGTERM)
    assert (run["rule"], run["status"], scheduler.returncode) == ("beat", "PROPOSED", 0)
