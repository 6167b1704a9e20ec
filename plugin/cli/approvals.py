"""`pickup approvals`. The approver is always the operating-system account."""

import typer

from ..automation import Card
from ..compose import Automation
from .identity import account
from .output import AsJson, StoreOption, say, say_json
from .rules import print_run, using, when

app = typer.Typer(help="Decide confirmation and escalation cards.", no_args_is_help=True)


def _print(card: Card, as_json: bool) -> None:
    rule = card.rule
    if as_json:
        about = {"rule": rule.id, "action": rule.action, "content": rule.model_dump(mode="json")}
        say_json(card.model_dump(mode="json", exclude={"call"}) | about)
        return
    say(
        f"{card.id} {card.kind}, {card.state}: {rule.id} at {card.gear} would {rule.action} "
        f"{rule.params or ''} in {rule.room}; approved by {', '.join(card.approvers) or 'nobody'} "
        f"({len(card.approvers)} of {card.needs}); until {when(card.expires_at)}"
    )


@app.command("list")
def list_cards(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List open cards, and the grants in force."""
    for card in using(Automation(store=store), Automation.cards):
        _print(card, as_json)


@app.command()
def approve(card: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Approve a card as yourself."""
    automation = Automation(store=store)
    if not as_json:
        automation.on("run", lambda run: print_run(run, as_json))
    _print(using(automation, lambda a: a.approve(card, by=account())), as_json)


@app.command()
def reject(card: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Reject a card."""
    _print(using(Automation(store=store), lambda a: a.reject(card, by=account())), as_json)


@app.command()
def revoke(card_or_rule: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Withdraw a grant, or a confirmation that has not run yet."""
    _print(using(Automation(store=store), lambda a: a.revoke(card_or_rule, by=account())), as_json)
