# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a fault says which machine, which fault, since when, how sure and why, and stays one alert when it moves
    interval: 1m
    input_series:
      - {series: 'fsm_status_page_info{instance="a", url="http://a:9747"}', values: 1x20}
      - {series: 'fsm_status_page_info{instance="b", url="http://b:9747"}', values: 1x20}
      - {series: 'fsm_alarm_active{instance="a", monitor="belts", stream="hall \"1\"/belt&2"}', values: 0 1 1 1 stale}
      - {series: 'fsm_alarm_active{instance="b", monitor="belts", stream="hall \"1\"/belt&2"}', values: _x5 1 1 0x9}
      - series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="belts", stream="hall \"1\"/belt&2", hypothesis="jam", kind="fault"}'
        values: _ 45 45 45 stale
      - series: 'fsm_alarm_since_timestamp_seconds{instance="b", monitor="belts", stream="hall \"1\"/belt&2", hypothesis="jam", kind="fault"}'
        values: _x5 45 45 stale
      - series: 'fsm_alarm_explanation_info{instance="a", monitor="belts", stream="hall \"1\"/belt&2", hypothesis="jam", reason="\"abort\" came 4 times in 12 events, where 0.2 would be usual."}'
        values: _ 1 1 1 stale
    alert_rule_test:
      - {alertname: FsmFault, eval_time: 0m}
      - alertname: FsmFault
        eval_time: 1m
        exp_alerts: &on_the_first_worker
          - exp_labels: &jam {severity: critical, monitor: belts, stream: 'hall "1"/belt&2', hypothesis: jam}
            exp_annotations:
              summary: hall "1"/belt&2 (belts) has the fault jam
              description: >-
                "abort" came 4 times in 12 events, where 0.2 would be usual. Since 1970-01-01 00:00:45 UTC.
              stream_url: http://a:9747/?monitor=belts&stream=hall+%221%22%2Fbelt%262&name=jam&at=45.000
              runbook: docs/runbook.md#fsmfault
      - {alertname: FsmFault, eval_time: 4m, exp_alerts: *on_the_first_worker}
      - alertname: FsmFault
        eval_time: 5m
        exp_alerts:
          - exp_labels: *jam
            exp_annotations:
              summary: hall "1"/belt&2 (belts) has the fault jam
              description: Since 1970-01-01 00:00:45 UTC.
              stream_url: http://b:9747/?monitor=belts&stream=hall+%221%22%2Fbelt%262&name=jam&at=45.000
              runbook: docs/runbook.md#fsmfault
      - {alertname: FsmFault, eval_time: 9m}
      - {alertname: FsmUnknownBehaviour, eval_time: 2m}

  - name: a reading's alert names its part and signal, and gives its own reason
    interval: 1m
    input_series:
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="s", hypothesis="out_of_range", kind="reading", part="lift", signal="power"}', values: 1x5}
      - {series: 'fsm_alarm_explanation_info{instance="a", monitor="m", stream="s", hypothesis="out_of_range", part="air", signal="flow", reason="Another."}', values: 1x5}
      - {series: 'fsm_alarm_explanation_info{instance="a", monitor="m", stream="s", hypothesis="out_of_range", part="lift", signal="power", reason="It is 9."}', values: 1x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="muted", hypothesis="out_of_range", kind="reading", part="lift", signal="power"}', values: 1x5}
      - {series: 'fsm_stream_muted{instance="a", monitor="m", stream="muted"}', values: 1x5}
    alert_rule_test:
      - alertname: FsmReadingOutOfRange
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: m, stream: s, hypothesis: out_of_range, part: lift, signal: power}
            exp_annotations:
              summary: s (m) has power out of range
              description: It is 9. Since 1970-01-01 00:00:01 UTC.
              stream_url: ""
              runbook: docs/runbook.md#fsmreadingoutofrange

  - name: one stall pages once, as whatever it was first
    interval: 1m
    input_series:
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="s", hypothesis="stuck", kind="timing", part="p"}', values: 1x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="s", hypothesis="silence", kind="silence"}', values: 9x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="t", hypothesis="stuck", kind="timing"}', values: 9x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="t", hypothesis="silence", kind="silence"}', values: 1x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="u", hypothesis="stuck", kind="timing"}', values: 1x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="u", hypothesis="silence", kind="silence"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, stream) (ALERTS{alertname=~"FsmStreamStuck|FsmStreamSilent"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="FsmStreamStuck", stream="s"}', value: 1}
          - {labels: '{alertname="FsmStreamSilent", stream="t"}', value: 1}
          - {labels: '{alertname="FsmStreamStuck", stream="u"}', value: 1}

  - name: a slow step warns, a stuck machine pages, and bad clocks are told from backlogs
    interval: 1m
    input_series:
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="s", hypothesis="slow", kind="timing"}', values: 1x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="t", hypothesis="stuck", kind="timing"}', values: 1x5}
      - {series: 'fsm_waits_unknown_total{instance="a", monitor="m", cause="backward"}', values: 0+30x30}
      - {series: 'fsm_waits_unknown_total{instance="a", monitor="n", cause="delayed"}', values: 0+30x30}
      - {series: 'fsm_observations_total{instance="a", monitor="m"}', values: 0+60x30}
      - {series: 'fsm_observations_total{instance="a", monitor="n"}', values: 0+60x30}
    alert_rule_test:
      - alertname: FsmStepOutOfTime
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, stream: s, hypothesis: slow}
            exp_annotations:
              summary: s (m) has a slow step
              description: Since 1970-01-01 00:00:01 UTC.
              stream_url: ""
              runbook: docs/runbook.md#fsmstepoutoftime
      - alertname: FsmStreamStuck
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: m, stream: t, hypothesis: stuck}
            exp_annotations:
              summary: t (m) is stuck
              description: Since 1970-01-01 00:00:01 UTC.
              stream_url: ""
              runbook: docs/runbook.md#fsmstreamstuck
      - alertname: FsmTimestampsUnusable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations:
              summary: m gets events whose times it cannot use
              description: Their waits are no evidence, so slow steps may go unnoticed.
              runbook: docs/runbook.md#fsmtimestampsunusable

  - name: each kind of alarm has its own alert, and a muted stream has none
    interval: 1m
    input_series:
      - {series: 'fsm_status_page_info{instance="a", url="http://a"}', values: 1x5}
      - {series: 'fsm_alarm_active{instance="a", monitor="m", stream="odd"}', values: 1x5}
      - {series: 'fsm_alarm_active{instance="a", monitor="m", stream="hung"}', values: 1x5}
      - {series: 'fsm_alarm_active{instance="a", monitor="m", stream="absent"}', values: 1x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="odd", hypothesis="unknown", kind="fault"}', values: 1x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="hung", hypothesis="silence", kind="silence"}', values: 40x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="absent", hypothesis="silence", kind="silence"}', values: 30x5}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="muted", hypothesis="jam", kind="fault"}', values: 1x5}
      - {series: 'fsm_stream_muted{instance="a", monitor="m", stream="muted"}', values: 1x5}
      - {series: 'fsm_last_seen_timestamp_seconds{instance="a", monitor="m", stream="hung"}', values: 10x5}
      - series: 'fsm_alarm_explanation_info{instance="a", monitor="m", stream="hung", hypothesis="silence", reason="Nothing came for 30 seconds."}'
        values: 1x20
    alert_rule_test:
      - {alertname: FsmFault, eval_time: 1m}
      - alertname: FsmUnknownBehaviour
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: m, stream: odd, hypothesis: unknown}
            exp_annotations:
              summary: odd (m) behaves in a way that no model explains
              description: Since 1970-01-01 00:00:01 UTC.
              stream_url: http://a/?monitor=m&stream=odd&name=unknown&at=1.000
              runbook: docs/runbook.md#fsmunknownbehaviour
      - alertname: FsmStreamSilent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: m, stream: hung, hypothesis: silence}
            exp_annotations:
              summary: hung (m) has gone silent
              description: Nothing came for 30 seconds. Past its silence limit since 1970-01-01 00:00:40 UTC. Last heard at 1970-01-01 00:00:10 UTC.
              stream_url: http://a/?monitor=m&stream=hung&name=silence&at=40.000
              runbook: docs/runbook.md#fsmstreamsilent
          - exp_labels: {severity: critical, monitor: m, stream: absent, hypothesis: silence}
            exp_annotations:
              summary: absent (m) has gone silent
              description: Past its silence limit since 1970-01-01 00:00:30 UTC. It has never been heard.
              stream_url: http://a/?monitor=m&stream=absent&name=silence&at=30.000
              runbook: docs/runbook.md#fsmstreamsilent

  - name: an alarm that no scrape saw is reported, and one that a scrape saw is not reported twice
    interval: 1m
    input_series:
      - {series: 'fsm_status_page_info{instance="a", url="http://a"}', values: 1x20}
      - {series: 'fsm_alarm_active{instance="a", monitor="m", stream="brief"}', values: 0x20}
      - {series: 'fsm_last_alarm_timestamp_seconds{instance="a", monitor="m", stream="brief", hypothesis="jam"}', values: _ _ 90x18}
      - {series: 'fsm_last_alarm_timestamp_seconds{instance="a", monitor="m", stream="seen", hypothesis="jam"}', values: _ _ 90x18}
      - {series: 'fsm_alarm_since_timestamp_seconds{instance="a", monitor="m", stream="seen", hypothesis="jam", kind="fault"}', values: _ _ 90 stale}
    alert_rule_test:
      - {alertname: FsmBriefAlarm, eval_time: 1m}
      - alertname: FsmBriefAlarm
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, stream: brief, hypothesis: jam}
            exp_annotations:
              summary: brief (m) had a brief alarm for jam
              description: >-
                It rose at 1970-01-01 00:01:30 UTC and cleared before the next scrape.
                The incident's page has the explanation.
              stream_url: http://a/?monitor=m&stream=brief&name=jam&at=90.000
              runbook: docs/runbook.md#fsmbriefalarm
      - {alertname: FsmBriefAlarm, eval_time: 7m}

  - name: alarms of streams that have no series of their own still alert
    interval: 1m
    input_series:
      - {series: 'fsm_status_page_info{instance="a", url="http://a"}', values: 1x5}
      - {series: 'fsm_run_alarm_timestamp_seconds{instance="a", monitor="m", stream="job-7", hypothesis="jam"}', values: _ 50x4}
      - {series: 'fsm_alarms_not_exported{instance="a", monitor="m"}', values: 0 3x4}
      - {series: 'fsm_alarms_not_exported{instance="b", monitor="m"}', values: 0 4x4}
    alert_rule_test:
      - {alertname: FsmRunEndedInAlarm, eval_time: 0m}
      - {alertname: FsmAlarmsNotExported, eval_time: 0m}
      - alertname: FsmRunEndedInAlarm
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, stream: job-7, hypothesis: jam}
            exp_annotations:
              summary: The run job-7 (m) had an alarm for jam
              description: It ended at 1970-01-01 00:00:50 UTC.
              stream_url: http://a/?monitor=m&stream=job-7&finished=1
              runbook: docs/runbook.md#fsmrunendedinalarm
      - alertname: FsmAlarmsNotExported
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: m}
            exp_annotations:
              summary: m has 7 more streams in alarm than it exports
              description: They have no alert of their own. The status page lists them all.
              runbook: docs/runbook.md#fsmalarmsnotexported

  - name: loss alerts when it rises, and not when it was always so
    interval: 1m
    input_series:
      - {series: 'fsm_status_page_info{instance="a", url="http://a"}', values: 1x80}
      - {series: 'fsm_alarm_active{instance="a", monitor="m", stream="rising"}', values: 0x80}
      - {series: 'fsm_sequence_received_total{instance="a", monitor="rising"}', values: 0+90x80}
      - {series: 'fsm_sequence_missing_total{instance="a", monitor="rising"}', values: 0x59 0+10x20}
      - {series: 'fsm_sequence_received_total{instance="a", monitor="steady"}', values: 0+90x80}
      - {series: 'fsm_sequence_missing_total{instance="a", monitor="steady"}', values: 0+10x80}
      - {series: 'fsm_stream_observations_total{instance="a", monitor="m", stream="rising"}', values: 0+30x80}
      - {series: 'fsm_stream_messages_missing_total{instance="a", monitor="m", stream="rising"}', values: 0x59 0+10x20}
      - {series: 'fsm_stream_observations_total{instance="a", monitor="m", stream="steady"}', values: 0+30x80}
      - {series: 'fsm_stream_messages_missing_total{instance="a", monitor="m", stream="steady"}', values: 0+10x80}
    alert_rule_test:
      - {alertname: FsmLossRising, eval_time: 60m}
      - {alertname: FsmStreamLossRising, eval_time: 60m}
      - alertname: FsmLossRising
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: rising}
            exp_annotations:
              summary: rising is losing 10% of its messages
              description: Measured by sequence numbers, over ten minutes. Faults take longer to show while it lasts.
              runbook: docs/runbook.md#fsmlossrising
      - alertname: FsmStreamLossRising
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, stream: rising}
            exp_annotations:
              summary: rising (m) is losing 25% of its messages
              description: Measured by sequence numbers, over ten minutes. Faults take longer to show while it lasts.
              stream_url: http://a/?monitor=m&stream=rising
              runbook: docs/runbook.md#fsmstreamlossrising

  - name: a rough link warns, unless it is brief, muted or idle
    interval: 1m
    input_series:
      - {series: 'fsm_status_page_info{instance="a", url="http://a"}', values: 1x40}
      - {series: 'fsm_alarm_active{instance="a", monitor="m", stream="rough"}', values: 0x40}
      - {series: 'fsm_link_rough_probability{instance="a", monitor="m", stream="rough"}', values: 0x9 1x30}
      - {series: 'fsm_link_rough_probability{instance="a", monitor="m", stream="brief"}', values: 0x19 1x2 0x18}
      - {series: 'fsm_link_rough_probability{instance="a", monitor="m", stream="muted"}', values: 1x40}
      - {series: 'fsm_link_rough_probability{instance="a", monitor="m", stream="idle"}', values: 1x40}
      - {series: 'fsm_stream_observations_total{instance="a", monitor="m", stream="rough"}', values: 0+30x40}
      - {series: 'fsm_stream_observations_total{instance="a", monitor="m", stream="brief"}', values: 0+30x40}
      - {series: 'fsm_stream_observations_total{instance="a", monitor="m", stream="muted"}', values: 0+30x40}
      - {series: 'fsm_stream_observations_total{instance="a", monitor="m", stream="idle"}', values: 30x40}
      - {series: 'fsm_stream_muted{instance="a", monitor="m", stream="muted"}', values: 1x40}
    alert_rule_test:
      - {alertname: FsmLinkRough, eval_time: 20m}
      - alertname: FsmLinkRough
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, stream: rough}
            exp_annotations:
              summary: rough (m) has a rough link
              description: Its events are being lost, garbled or repeated. Faults take longer to show while it lasts.
              stream_url: http://a/?monitor=m&stream=rough
              runbook: docs/runbook.md#fsmlinkrough

  - name: the first rejected message alerts, unless it merely had no symbol
    interval: 1m
    input_series:
      - {series: 'fsm_messages_rejected_total{instance="a", monitor="m", reason="not_json"}', values: 0x11 1x20}
      - {series: 'fsm_messages_rejected_total{instance="a", monitor="m", reason="no_symbol"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: FsmMessagesRejected, eval_time: 11m}
      - alertname: FsmMessagesRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, reason: not_json}
            exp_annotations:
              summary: "m is skipping messages: not_json"
              description: About 1 in ten minutes. The log shows examples.
              runbook: docs/runbook.md#fsmmessagesrejected
      - {alertname: FsmMessagesRejected, eval_time: 25m}

  - name: each trouble of a daemon names that daemon, and a passing one alerts nobody
    interval: 1m
    input_series:
      - {series: 'up{job="fsm-monitor", instance="down"}', values: 1 0x5}
      - {series: 'up{job="fsm-monitor", instance="restarted"}', values: 1 0 1x4}
      - {series: 'fsm_mqtt_connected{instance="cut-off"}', values: 1 0x5}
      - {series: 'fsm_ready{instance="cut-off"}', values: 1 0x5}
      - {series: 'fsm_mqtt_connected{instance="full"}', values: 1x6}
      - {series: 'fsm_ready{instance="full"}', values: 1 0x5}
      - {series: 'fsm_interruptions_total{instance="late"}', values: 0 0 1x4}
      - {series: 'fsm_last_reload_successful{instance="typo"}', values: 1 1 0x4}
    alert_rule_test:
      - {alertname: FsmDaemonDown, eval_time: 1m}
      - {alertname: FsmBrokerDisconnected, eval_time: 1m}
      - {alertname: FsmNotReady, eval_time: 1m}
      - {alertname: FsmEventsMayBeMissing, eval_time: 1m}
      - {alertname: FsmReloadFailed, eval_time: 1m}
      - alertname: FsmDaemonDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: fsm-monitor, instance: down}
            exp_annotations:
              summary: fsm-monitor at down is down
              description: Its streams are unwatched, and alerts about them resolve whether or not they are well.
              runbook: docs/runbook.md#fsmdaemondown
      - alertname: FsmBrokerDisconnected
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: cut-off}
            exp_annotations:
              summary: fsm-monitor at cut-off has lost its broker
              description: No events are arriving, so no fault can be seen. It keeps trying to reconnect.
              runbook: docs/runbook.md#fsmbrokerdisconnected
      - alertname: FsmNotReady
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: full}
            exp_annotations:
              summary: fsm-monitor at full is connected but not taking events
              description: The disk may be full, or the broker may have refused a subscription. /-/ready gives the cause.
              runbook: docs/runbook.md#fsmnotready
      - alertname: FsmEventsMayBeMissing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: late}
            exp_annotations:
              summary: fsm-monitor at late may have missed events
              description: The broker lost its session or its queue filled. A fault in that time may have gone unseen.
              runbook: docs/runbook.md#fsmeventsmaybemissing
      - alertname: FsmReloadFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: typo}
            exp_annotations:
              summary: fsm-monitor at typo refused its new configuration
              description: The old one is still running, and a restart would fail. `fsm-monitor check` names the mistake.
              runbook: docs/runbook.md#fsmreloadfailed

  - name: a monitor whose traffic has stopped or is all rejected alerts, and one that is merely noisy does not
    interval: 1m
    input_series:
      - {series: 'fsm_observations_total{instance="a", monitor="stopped"}', values: 0+60x5 300x30}
      - {series: 'fsm_observations_total{instance="a", monitor="garbled"}', values: 0+60x5 300x30}
      - {series: 'fsm_observations_total{instance="a", monitor="noisy"}', values: 0+60x35}
      - {series: 'fsm_messages_rejected_total{instance="a", monitor="stopped", reason="no_symbol"}', values: 0+5x35}
      - {series: 'fsm_messages_rejected_total{instance="a", monitor="garbled", reason="not_json"}', values: 0x5 0+60x30}
      - {series: 'fsm_messages_rejected_total{instance="a", monitor="noisy", reason="not_json"}', values: 0+60x35}
      - {series: 'fsm_mqtt_connected{instance="a"}', values: 1x35}
    alert_rule_test:
      - {alertname: FsmAllMessagesRejected, eval_time: 8m}
      - {alertname: FsmTrafficStopped, eval_time: 18m}
      - alertname: FsmAllMessagesRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: garbled}
            exp_annotations:
              summary: garbled rejects every message
              description: It has used none for five minutes, so its streams are unwatched. The log shows examples.
              runbook: docs/runbook.md#fsmallmessagesrejected
      - alertname: FsmTrafficStopped
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: stopped}
            exp_annotations:
              summary: stopped has had no event for 15 minutes
              description: Its machines are all at rest, or their messages no longer reach it.
              runbook: docs/runbook.md#fsmtrafficstopped

  - name: an outbox alerts when it is stuck and when it is full, but not when it is busy
    interval: 1m
    input_series:
      - {series: 'fsm_mqtt_connected{instance="denied"}', values: 1x9}
      - {series: 'fsm_outbox_stalled_seconds{instance="denied"}', values: 0+60x9}
      - {series: 'fsm_outbox_full{instance="denied"}', values: 0x5 1x4}
      - {series: 'fsm_mqtt_connected{instance="busy"}', values: 1x9}
      - {series: 'fsm_outbox_stalled_seconds{instance="busy"}', values: 1x9}
      - {series: 'fsm_mqtt_connected{instance="restored"}', values: 1x9}
      - {series: 'fsm_alarms_withheld{instance="restored"}', values: 1x9}
    alert_rule_test:
      - {alertname: FsmOutboxFull, eval_time: 5m}
      - alertname: FsmAlarmsNotPublished
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: denied}
            exp_annotations:
              summary: fsm-monitor at denied cannot publish its alarms
              description: Consumers of the alarm topic hear nothing from it. The log gives the cause.
              runbook: docs/runbook.md#fsmalarmsnotpublished
          - exp_labels: {severity: critical, instance: restored}
            exp_annotations:
              summary: fsm-monitor at restored cannot publish its alarms
              description: Consumers of the alarm topic hear nothing from it. The log gives the cause.
              runbook: docs/runbook.md#fsmalarmsnotpublished
      - alertname: FsmOutboxFull
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: denied}
            exp_annotations:
              summary: The outbox of fsm-monitor at denied has filled
              description: While it is full, only each stream's latest alarm message is kept.
              runbook: docs/runbook.md#fsmoutboxfull

  - name: a missing scrape job alerts
    interval: 1m
    alert_rule_test:
      - alertname: FsmDaemonDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: fsm-monitor}
            exp_annotations:
              summary: fsm-monitor is not being scraped
              description: Its streams are unwatched, and alerts about them resolve whether or not they are well.
              runbook: docs/runbook.md#fsmdaemondown

  - name: a dead worker whose partitions are taken over only warns, while a daemon in the same job still pages
    interval: 1m
    input_series:
      - {series: 'up{job="fsm-monitor", instance="dead"}', values: 1 0x5}
      - {series: 'fsm_cluster_partitions{job="fsm-monitor", instance="dead"}', values: 2 stale}
      - {series: 'fsm_partition_owned{job="fsm-monitor", instance="dead", partition="0"}', values: 1 stale}
      - {series: 'up{job="fsm-monitor", instance="heir"}', values: 1x6}
      - {series: 'fsm_cluster_partitions{job="fsm-monitor", instance="heir"}', values: 2x6}
      - {series: 'fsm_partition_owned{job="fsm-monitor", instance="heir", partition="0"}', values: _ _ 1x4}
      - {series: 'fsm_partition_owned{job="fsm-monitor", instance="heir", partition="1"}', values: 1x6}
      - {series: 'up{job="fsm-monitor", instance="single"}', values: 1 0x5}
    alert_rule_test:
      - {alertname: FsmPartitionsUnowned, eval_time: 2m}
      - {alertname: FsmPartitionsUnowned, eval_time: 4m}
      - alertname: FsmWorkerDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: fsm-monitor, instance: dead}
            exp_annotations:
              summary: The worker at dead is down
              description: The other workers take over its partitions, and have less to spare.
              runbook: docs/runbook.md#fsmworkerdown
      - alertname: FsmDaemonDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: fsm-monitor, instance: single}
            exp_annotations: &unwatched
              summary: fsm-monitor at single is down
              description: Its streams are unwatched, and alerts about them resolve whether or not they are well.
              runbook: docs/runbook.md#fsmdaemondown

  - name: the last worker's death pages
    interval: 1m
    input_series:
      - {series: 'up{job="fsm-monitor", instance="single"}', values: 1 0x5}
      - {series: 'fsm_cluster_partitions{job="fsm-monitor", instance="single"}', values: 2 stale}
    alert_rule_test:
      - {alertname: FsmWorkerDown, eval_time: 4m}
      - alertname: FsmDaemonDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: fsm-monitor, instance: single}
            exp_annotations: *unwatched

  - name: a stalled intake or worker alerts, and an intake that changes hands does not
    interval: 1m
    input_series:
      - {series: 'fsm_intake_flowing{site="east", instance="a"}', values: 1 0x5}
      - {series: 'fsm_intake_flowing{site="east", instance="b"}', values: 0 0 1x4}
      - {series: 'fsm_intake_flowing{site="west", instance="c"}', values: 1 0x5}
      - {series: 'fsm_publisher_reconnecting{site="north", instance="d", client="bridge"}', values: 1x5}
      - {series: 'fsm_partition_stalled{site="east", instance="a", partition="0"}', values: 0 1x5}
      - {series: 'fsm_partition_stalled{site="east", instance="a", partition="1"}', values: 0x6}
      - {series: 'fsm_partition_stalled{site="east", instance="b", partition="2"}', values: 0 1 0x4}
    alert_rule_test:
      - alertname: FsmIntakeStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, site: west}
            exp_annotations:
              summary: No worker is taking the broker's messages into the cluster
              description: Every stream is unwatched, and events are lost once the broker's queue is full.
              runbook: docs/runbook.md#fsmintakestalled
      - alertname: FsmPublisherReconnecting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, site: north, client: bridge}
            exp_annotations:
              summary: The MQTT client bridge keeps reconnecting to the NATS servers
              description: If it is stuck on a topic that NATS refuses, none of its later events arrive.
              runbook: docs/runbook.md#fsmpublisherreconnecting
      - alertname: FsmWorkerStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, site: east, instance: a}
            exp_annotations:
              summary: The worker at a is filtering nothing in 1 of its partitions
              description: It keeps their leases, so no other worker takes over, and their streams are unwatched.
              runbook: docs/runbook.md#fsmworkerstalled

  - name: unowned partitions, lag and a stray configuration are judged for each cluster
    interval: 1m
    input_series:
      - {series: 'fsm_cluster_partitions{site="east", instance="a"}', values: 2x6}
      - {series: 'fsm_cluster_partitions{site="east", instance="b"}', values: 2x6}
      - {series: 'fsm_partition_owned{site="east", instance="a", partition="0"}', values: 1x6}
      - {series: 'fsm_partition_owned{site="east", instance="b", partition="0"}', values: 1x6}
      - {series: 'fsm_partition_lag_seconds{site="east", instance="a", partition="0"}', values: 1 90x5}
      - {series: 'fsm_partition_lag_seconds{site="south", instance="d", partition="0"}', values: 1 90 1x4}
      - {series: 'fsm_cluster_partitions{site="west", instance="c"}', values: 16x6}
      - {series: 'fsm_cluster_configuration_current{site="west", instance="c"}', values: 1 0x5}
      - {series: 'fsm_ready{site="west", instance="c"}', values: 1 0x5}
      - {series: 'fsm_mqtt_connected{site="west", instance="c"}', values: 1x6}
    alert_rule_test:
      - {alertname: FsmNotReady, eval_time: 3m}
      - alertname: FsmPartitionsUnowned
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, site: east}
            exp_annotations:
              summary: 1 of the cluster's partitions have no worker
              description: Their streams are unwatched, and alerts about them resolve. The servers keep their events.
              runbook: docs/runbook.md#fsmpartitionsunowned
          - exp_labels: {severity: critical, site: west}
            exp_annotations:
              summary: 16 of the cluster's partitions have no worker
              description: Their streams are unwatched, and alerts about them resolve. The servers keep their events.
              runbook: docs/runbook.md#fsmpartitionsunowned
      - alertname: FsmClusterLagging
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, site: east}
            exp_annotations:
              summary: The cluster is up to 1m 30s behind its events
              description: Alarms come that much later, and events are lost if they are dropped before they are read.
              runbook: docs/runbook.md#fsmclusterlagging
      - alertname: FsmWorkerConfigurationDiffers
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, site: west, instance: c}
            exp_annotations:
              summary: The worker at c has another configuration than its cluster
              description: It holds no partition until its files match.
              runbook: docs/runbook.md#fsmworkerconfigurationdiffers
