# Alerts about streams drop `instance`, so a stream that moves to another worker stays one alert.
# `keep_firing_for` (Prometheus 2.42 and later) carries them across a restart or a move.
groups:
  - name: fsm-monitor streams
    rules:
      - record: stream:fsm_alarm_since_timestamp_seconds:unmuted
        expr: |
          min without (instance) (fsm_alarm_since_timestamp_seconds)
            unless ignoring (instance, hypothesis, kind, part, signal) fsm_stream_muted

      - alert: FsmFault
        expr: |
          min without (kind) (
            stream:fsm_alarm_since_timestamp_seconds:unmuted{kind="fault", hypothesis!~"unknown|ruled_out"})
        keep_firing_for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) has the fault {{ $labels.hypothesis }}"
          description: &explained >-
            {{- $own := printf "monitor=%q, stream=%q, hypothesis=%q" $labels.monitor $labels.stream $labels.hypothesis }}
            {{- $own = printf "%s, part=%q, signal=%q" $own $labels.part $labels.signal }}
            {{- range printf "topk(1, fsm_alarm_explanation_info{%s})" $own | query }}{{ .Labels.reason }} {{ end -}}
            Since {{ (toTime $value).Format "2006-01-02 15:04:05 UTC" }}.
          stream_url: &incident_url >-
            {{ range printf "topk(1, fsm_status_page_info and on (instance) fsm_alarm_active{monitor=%q, stream=%q})"
            $labels.monitor $labels.stream | query -}}
            {{ .Labels.url }}/?monitor={{ urlquery $labels.monitor }}&stream={{ urlquery $labels.stream -}}
            &name={{ urlquery $labels.hypothesis }}&at={{ printf "%.3f" $value }}{{ end }}
          runbook: docs/runbook.md#fsmfault

      - alert: FsmUnknownBehaviour
        expr: |
          min without (kind) (
            stream:fsm_alarm_since_timestamp_seconds:unmuted{hypothesis=~"unknown|ruled_out|novelty"})
        keep_firing_for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) behaves in a way that no model explains"
          description: *explained
          stream_url: *incident_url
          runbook: docs/runbook.md#fsmunknownbehaviour

      - alert: FsmReadingOutOfRange
        expr: min without (kind) (stream:fsm_alarm_since_timestamp_seconds:unmuted{kind="reading"})
        keep_firing_for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) has {{ $labels.signal }} out of range"
          description: *explained
          stream_url: *incident_url
          runbook: docs/runbook.md#fsmreadingoutofrange

      - alert: FsmStepOutOfTime
        expr: min without (kind) (stream:fsm_alarm_since_timestamp_seconds:unmuted{kind="timing", hypothesis!="stuck"})
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) has a {{ $labels.hypothesis }} step"
          description: *explained
          stream_url: *incident_url
          runbook: docs/runbook.md#fsmstepoutoftime

      # A machine that stops is both stuck and silent. Only the alarm that rose first pages.
      - record: stream:fsm_stall_since_timestamp_seconds:min
        expr: |
          min without (kind, part, signal) (
            stream:fsm_alarm_since_timestamp_seconds:unmuted{kind=~"timing|silence", hypothesis=~"stuck|silence"})

      - alert: FsmStreamStuck
        expr: |
          min without (kind) (stream:fsm_alarm_since_timestamp_seconds:unmuted{kind="timing", hypothesis="stuck"})
            unless ignoring (hypothesis, part, signal) (
              stream:fsm_stall_since_timestamp_seconds:min{hypothesis="silence"}
                < ignoring (hypothesis) stream:fsm_stall_since_timestamp_seconds:min{hypothesis="stuck"})
        keep_firing_for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) is stuck"
          description: *explained
          stream_url: *incident_url
          runbook: docs/runbook.md#fsmstreamstuck

      - alert: FsmStreamSilent
        expr: |
          min without (kind) (stream:fsm_alarm_since_timestamp_seconds:unmuted{kind="silence"})
            unless ignoring (hypothesis, part, signal) (
              stream:fsm_stall_since_timestamp_seconds:min{hypothesis="stuck"}
                <= ignoring (hypothesis) stream:fsm_stall_since_timestamp_seconds:min{hypothesis="silence"})
        keep_firing_for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) has gone silent"
          description: >-
            {{- $own := printf "monitor=%q, stream=%q, hypothesis=%q" $labels.monitor $labels.stream "silence" }}
            {{- $own = printf "%s, part=%q" $own $labels.part }}
            {{- range printf "topk(1, fsm_alarm_explanation_info{%s})" $own | query }}{{ .Labels.reason }} {{ end -}}
            Past its silence limit since {{ (toTime $value).Format "2006-01-02 15:04:05 UTC" }}.
            {{ with printf "max(fsm_last_seen_timestamp_seconds{monitor=%q, stream=%q})" $labels.monitor $labels.stream
            | query }}Last heard at {{ (toTime (first . | value)).Format "2006-01-02 15:04:05 UTC" }}.
            {{- else }}It has never been heard.{{ end }}
          stream_url: *incident_url
          runbook: docs/runbook.md#fsmstreamsilent

      - alert: FsmBriefAlarm
        expr: |
          max without (instance) (fsm_last_alarm_timestamp_seconds{hypothesis!="silence"}) > time() - 300
            unless ignoring (instance, hypothesis, kind, part, signal)
              last_over_time(fsm_alarm_since_timestamp_seconds{kind!="silence"}[6m])
            unless ignoring (instance, hypothesis) fsm_stream_muted
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) had a brief alarm for {{ $labels.hypothesis }}"
          description: >-
            It rose at {{ (toTime $value).Format "2006-01-02 15:04:05 UTC" }} and cleared before the next scrape.
            The incident's page has the explanation.
          stream_url: *incident_url
          runbook: docs/runbook.md#fsmbriefalarm

      - alert: FsmRunEndedInAlarm
        expr: max without (instance) (fsm_run_alarm_timestamp_seconds)
        labels: {severity: warning}
        annotations:
          summary: "The run {{ $labels.stream }} ({{ $labels.monitor }}) had an alarm for {{ $labels.hypothesis }}"
          description: 'It ended at {{ (toTime $value).Format "2006-01-02 15:04:05 UTC" }}.'
          stream_url: >-
            {{ range printf "topk(1, fsm_status_page_info and on (instance) fsm_run_alarm_timestamp_seconds{monitor=%q,
            stream=%q})" $labels.monitor $labels.stream | query -}}
            {{ .Labels.url }}/?monitor={{ urlquery $labels.monitor }}&stream={{ urlquery $labels.stream }}&finished=1
            {{- end }}
          runbook: docs/runbook.md#fsmrunendedinalarm

      - alert: FsmAlarmsNotExported
        expr: sum without (instance) (fsm_alarms_not_exported) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} has {{ $value }} more streams in alarm than it exports"
          description: They have no alert of their own. The status page lists them all.
          runbook: docs/runbook.md#fsmalarmsnotexported

  - name: fsm-monitor sensors
    rules:
      - alert: FsmTimestampsUnusable
        expr: |
          sum without (instance, cause) (rate(fsm_waits_unknown_total{cause=~"absent|absurd|backward"}[10m]))
            / (sum without (instance) (rate(fsm_observations_total[10m])) > 0) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} gets events whose times it cannot use"
          description: Their waits are no evidence, so slow steps may go unnoticed.
          runbook: docs/runbook.md#fsmtimestampsunusable

      # Loss is rising when it is above 2% and twice what it was over the six hours before, on 20 messages or more.
      - alert: FsmLossRising
        expr: |
          (
            sum without (instance) (increase(fsm_sequence_missing_total[10m])) >= 20
          ) / sum without (instance) (
            increase(fsm_sequence_missing_total[10m]) + increase(fsm_sequence_received_total[10m])
          ) > 0.02
          unless
            sum without (instance) (rate(fsm_sequence_missing_total[10m]))
              / sum without (instance) (rate(fsm_sequence_received_total[10m]))
            <= 2 * sum without (instance) (rate(fsm_sequence_missing_total[6h] offset 10m))
              / sum without (instance) (rate(fsm_sequence_received_total[6h] offset 10m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} is losing {{ humanizePercentage $value }} of its messages"
          description: Measured by sequence numbers, over ten minutes. Faults take longer to show while it lasts.
          runbook: docs/runbook.md#fsmlossrising

      # One bad link among many good ones does not show in its monitor's total.
      - alert: FsmStreamLossRising
        expr: |
          (
            sum without (instance) (increase(fsm_stream_messages_missing_total[10m])) >= 20
          ) / sum without (instance) (
            increase(fsm_stream_messages_missing_total[10m]) + increase(fsm_stream_observations_total[10m])
          ) > 0.1
          unless
            sum without (instance) (rate(fsm_stream_messages_missing_total[10m]))
              / sum without (instance) (rate(fsm_stream_observations_total[10m]))
            <= 2 * sum without (instance) (rate(fsm_stream_messages_missing_total[1h] offset 10m))
              / sum without (instance) (rate(fsm_stream_observations_total[1h] offset 10m))
          unless ignoring (instance) fsm_stream_muted
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) is losing {{ humanizePercentage $value }} of its messages"
          description: Measured by sequence numbers, over ten minutes. Faults take longer to show while it lasts.
          stream_url: &stream_url >-
            {{ range printf "topk(1, fsm_status_page_info and on (instance) fsm_alarm_active{monitor=%q, stream=%q})"
            $labels.monitor $labels.stream | query -}}
            {{ .Labels.url }}/?monitor={{ urlquery $labels.monitor }}&stream={{ urlquery $labels.stream }}{{ end }}
          runbook: docs/runbook.md#fsmstreamlossrising

      # This one needs no sequence numbers. A stream that says nothing keeps its last value, which is no news.
      - alert: FsmLinkRough
        expr: |
          max without (instance) (avg_over_time(fsm_link_rough_probability[10m])) > 0.5
          and sum without (instance) (increase(fsm_stream_observations_total[10m])) > 0
          unless ignoring (instance) fsm_stream_muted
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} ({{ $labels.monitor }}) has a rough link"
          description: Its events are being lost, garbled or repeated. Faults take longer to show while it lasts.
          stream_url: *stream_url
          runbook: docs/runbook.md#fsmlinkrough

      - alert: FsmMessagesRejected
        expr: sum without (instance) (increase(fsm_messages_rejected_total{reason!="no_symbol"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} is skipping messages: {{ $labels.reason }}"
          description: 'About {{ printf "%.0f" $value }} in ten minutes. The log shows examples.'
          runbook: docs/runbook.md#fsmmessagesrejected

      # With no_symbol a message is no event, and with the other three the rest of it is still used.
      - record: monitor:fsm_messages_lost_to_rejection:increase5m
        expr: sum without (instance, reason) (increase(fsm_messages_rejected_total{reason!~"no_symbol|bad_time|bad_value|unknown_signal"}[5m]))

      - alert: FsmAllMessagesRejected
        expr: |
          monitor:fsm_messages_lost_to_rejection:increase5m >= 3
            and sum without (instance) (increase(fsm_observations_total[5m])) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} rejects every message"
          description: It has used none for five minutes, so its streams are unwatched. The log shows examples.
          runbook: docs/runbook.md#fsmallmessagesrejected

      - alert: FsmTrafficStopped
        expr: |
          sum without (instance) (increase(fsm_observations_total[5m])) == 0
            unless monitor:fsm_messages_lost_to_rejection:increase5m >= 3
            unless ignoring (monitor) max without (instance) (fsm_mqtt_connected) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has had no event for 15 minutes"
          description: Its machines are all at rest, or their messages no longer reach it.
          runbook: docs/runbook.md#fsmtrafficstopped

  - name: fsm-monitor daemon
    rules:
      # A worker that is down while others of its cluster are up.
      - record: instance:fsm_worker:covered
        expr: |
          up == 0 and last_over_time(fsm_cluster_partitions[1d])
            and ignoring (instance) max without (instance) (fsm_cluster_partitions)

      - alert: FsmDaemonDown
        expr: (up{job="fsm-monitor"} == 0 unless instance:fsm_worker:covered) or absent(up{job="fsm-monitor"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "fsm-monitor {{ with $labels.instance }}at {{ . }} is down{{ else }}is not being scraped{{ end }}"
          description: Its streams are unwatched, and alerts about them resolve whether or not they are well.
          runbook: docs/runbook.md#fsmdaemondown

      - alert: FsmBrokerDisconnected
        expr: fsm_mqtt_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "fsm-monitor at {{ $labels.instance }} has lost its broker"
          description: No events are arriving, so no fault can be seen. It keeps trying to reconnect.
          runbook: docs/runbook.md#fsmbrokerdisconnected

      - alert: FsmNotReady
        expr: fsm_ready == 0 and fsm_mqtt_connected == 1 unless fsm_cluster_configuration_current == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "fsm-monitor at {{ $labels.instance }} is connected but not taking events"
          description: The disk may be full, or the broker may have refused a subscription. /-/ready gives the cause.
          runbook: docs/runbook.md#fsmnotready

      - alert: FsmEventsMayBeMissing
        expr: increase(fsm_interruptions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "fsm-monitor at {{ $labels.instance }} may have missed events"
          description: The broker lost its session or its queue filled. A fault in that time may have gone unseen.
          runbook: docs/runbook.md#fsmeventsmaybemissing

      - alert: FsmAlarmsNotPublished
        expr: (fsm_outbox_stalled_seconds > 120 or fsm_alarms_withheld == 1) and fsm_mqtt_connected == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "fsm-monitor at {{ $labels.instance }} cannot publish its alarms"
          description: Consumers of the alarm topic hear nothing from it. The log gives the cause.
          runbook: docs/runbook.md#fsmalarmsnotpublished

      - alert: FsmOutboxFull
        expr: fsm_outbox_full == 1 or increase(fsm_outbox_dropped_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The outbox of fsm-monitor at {{ $labels.instance }} has filled"
          description: While it is full, only each stream's latest alarm message is kept.
          runbook: docs/runbook.md#fsmoutboxfull

      - alert: FsmReloadFailed
        expr: fsm_last_reload_successful == 0
        labels: {severity: warning}
        annotations:
          summary: "fsm-monitor at {{ $labels.instance }} refused its new configuration"
          description: The old one is still running, and a restart would fail. `fsm-monitor check` names the mistake.
          runbook: docs/runbook.md#fsmreloadfailed

  - name: fsm-monitor cluster
    rules:
      - alert: FsmWorkerDown
        expr: instance:fsm_worker:covered
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} is down"
          description: The other workers take over its partitions, and have less to spare.
          runbook: docs/runbook.md#fsmworkerdown

      - alert: FsmPartitionsUnowned
        expr: |
          max without (instance) (fsm_cluster_partitions) - (
            count without (partition) (max without (instance) (fsm_partition_owned))
              or 0 * max without (instance) (fsm_cluster_partitions)
          ) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the cluster's partitions have no worker"
          description: Their streams are unwatched, and alerts about them resolve. The servers keep their events.
          runbook: docs/runbook.md#fsmpartitionsunowned

      - alert: FsmIntakeStalled
        expr: max without (instance) (fsm_intake_flowing) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker is taking the broker's messages into the cluster
          description: Every stream is unwatched, and events are lost once the broker's queue is full.
          runbook: docs/runbook.md#fsmintakestalled

      - alert: FsmPublisherReconnecting
        expr: max without (instance) (fsm_publisher_reconnecting)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The MQTT client {{ $labels.client }} keeps reconnecting to the NATS servers"
          description: If it is stuck on a topic that NATS refuses, none of its later events arrive.
          runbook: docs/runbook.md#fsmpublisherreconnecting

      - alert: FsmWorkerStalled
        expr: sum without (partition) (fsm_partition_stalled) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The worker at {{ $labels.instance }} is filtering nothing in {{ $value }} of its partitions"
          description: It keeps their leases, so no other worker takes over, and their streams are unwatched.
          runbook: docs/runbook.md#fsmworkerstalled

      - alert: FsmClusterLagging
        expr: max without (instance, partition) (fsm_partition_lag_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The cluster is up to {{ humanizeDuration $value }} behind its events"
          description: Alarms come that much later, and events are lost if they are dropped before they are read.
          runbook: docs/runbook.md#fsmclusterlagging

      - alert: FsmWorkerConfigurationDiffers
        expr: fsm_cluster_configuration_current == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} has another configuration than its cluster"
          description: It holds no partition until its files match.
          runbook: docs/runbook.md#fsmworkerconfigurationdiffers
