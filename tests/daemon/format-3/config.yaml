# state.sqlite was written under this configuration. Every later version must open it, so change nothing here.
state: {path: state.sqlite}
monitors:
  - name: conveyor
    topic: plant/{stream}/events
    hypotheses: &belts
      - {name: healthy, model: healthy.yaml}
      - {name: jam, model: jam.yaml, fault: true}
  - name: stamped
    topic: stamped/{stream}
    payload: {symbol: event, time: at}
    hypotheses: *belts
  - name: orders
    topic: orders/{stream}
    payload: {symbol: event, sequence: seq}
    runs: {end_on: [release]}
    hypotheses: *belts
