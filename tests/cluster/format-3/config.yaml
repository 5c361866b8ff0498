# streams.json was written under this configuration. Every later version must join that cluster, so change nothing here.
cluster: {partitions: 2, intake: broker, retention_bytes: 268435456}
http: {token_file: token}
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
