version: 1
rules:
  - id: drop-dead-numbers
    room: "outbound-*"
    trigger: {kind: event, source: amd, type: machine-unavailable}
    gear: G4
    action: hang_up
  - id: page-on-crisis
    trigger: {kind: event, source: routing, type: crisis}
    gear: G2
    action: notify
    params: {url: "https://hooks.example.com/pickup"}
  - id: mark-long-calls
    trigger: {kind: threshold, metric: context_tokens, op: ">", value: 4000}
    gear: G2
    action: tag
    params: {label: long}
  - id: nightly-flush
    trigger: {kind: schedule, cron: "0 2 * * *", timezone: Europe/Paris}
    gear: G0
    action: flush_batch
