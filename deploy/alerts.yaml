# Alerts for every Lease whose candidates are scraped, and the series for an SLO. docs/troubleshooting.md is their runbook.
# For a Prometheus without the operator:  sed '1,/^spec:/d' deploy/alerts.yaml > kube-handover.rules.yml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kube-handover
spec:
  groups:
    - name: kube-handover
      interval: 15s # The rules that end in :15s count on it.
      rules:
        # Once the candidates are gone this is 0 for a day, where their own series would just end.
        - record: lease:kube_handover_candidates:count
          expr: |
            count by (cluster, lease_namespace, name) (kube_handover_working_seconds)
            or 0 * (max_over_time(lease:kube_handover_candidates:count[1d]) > 0)

        - record: lease:kube_handover_leaderless:bool
          expr: |
            max by (cluster, lease_namespace, name) (kube_handover_working_seconds) == bool 0
            or lease:kube_handover_candidates:count == bool 0

        # A sample shows work from its time less its value, up to its time. This is how long all of those have in common.
        # Counting the leaders would not do: after a handover the old one's last sample stands beside the new one's.
        - record: lease:kube_handover_overlap_seconds:min
          expr: |
            (
              min by (cluster, lease_namespace, name) (
                timestamp(kube_handover_working_seconds) and kube_handover_working_seconds > 0
              )
              - max by (cluster, lease_namespace, name) (
                timestamp(kube_handover_working_seconds) - (kube_handover_working_seconds > 0)
              )
            )
            and count by (cluster, lease_namespace, name) (kube_handover_working_seconds > 0) > 1

        - record: lease:kube_handover_transitions:max
          expr: max by (cluster, lease_namespace, name) (kube_handover_lease_transitions)

        # Here and below a counter without an earlier sample counts from 0. increase() would miss what a new pod
        # counted before its first scrape. The offset leaves a scrape that is under way the time to arrive.
        - record: lease:kube_handover_ended_leaderless_seconds:15s
          expr: |
            sum by (cluster, lease_namespace, name) (
              max_over_time(kube_handover_leaderless_seconds_total[1m] offset 15s)
              - max_over_time(kube_handover_leaderless_seconds_total[1h] offset 30s)
              or max_over_time(kube_handover_leaderless_seconds_total[1m] offset 15s)
            )

        # The first minute of an outage is counted exactly, by the leader that ends it. The rest is counted here as it
        # passes, from the fifth evaluation on, since no candidate may be there to count it.
        - record: lease:kube_handover_leaderless_seconds:15s
          expr: |
            (
              clamp_max(
                lease:kube_handover_ended_leaderless_seconds:15s,
                60 # seconds
              )
              or 0 * lease:kube_handover_leaderless:bool
            )
            + (sum_over_time(lease:kube_handover_leaderless:bool[70s]) >= bool 5)
            * 15 # seconds

        # The range is shorter than `for`, so that it stays silent if the standbys go a scrape after the leader.
        - alert: KubeHandoverNoLeader
          expr: |
            lease:kube_handover_leaderless:bool == 1
            and max_over_time(lease:kube_handover_candidates:count[90s]) > 0
          for: 2m
          labels: { severity: critical, namespace: "{{ $labels.lease_namespace }}" }
          annotations:
            summary: The Lease {{ $labels.lease_namespace }}/{{ $labels.name }} has candidates, and no working leader.

        - alert: KubeHandoverShardWithoutWorker
          expr: max by (cluster, lease_namespace, name, shard) (kube_handover_shard_working_seconds) == 0
          for: 2m
          labels: { severity: critical, namespace: "{{ $labels.lease_namespace }}" }
          annotations:
            summary: Shard {{ $labels.shard }} of {{ $labels.lease_namespace }}/{{ $labels.name }} has no worker.

        - alert: KubeHandoverNoCandidates
          expr: max_over_time(lease:kube_handover_candidates:count[90s]) == 0
          labels: { severity: critical, namespace: "{{ $labels.lease_namespace }}" }
          annotations:
            summary: Every candidate for the Lease {{ $labels.lease_namespace }}/{{ $labels.name }} is gone.

        # A sample can be read as much as the scrape timeout after its time.
        - alert: KubeHandoverTwoLeaders
          expr: |
            max_over_time(lease:kube_handover_overlap_seconds:min[15m])
            > 10 # seconds
          labels: { severity: critical, namespace: "{{ $labels.lease_namespace }}" }
          annotations:
            summary: Two leaders of the Lease {{ $labels.lease_namespace }}/{{ $labels.name }} have worked at once.

        # The Lease's own count includes leaders that were never scraped, but not one that follows itself.
        - alert: KubeHandoverFlapping
          expr: |
            lease:kube_handover_transitions:max - min_over_time(lease:kube_handover_transitions:max[15m]) > 5
            or sum by (cluster, lease_namespace, name) (
              max_over_time(kube_handover_terms_begun_total[15m])
              - max_over_time(kube_handover_terms_begun_total[1h] offset 15m)
              or max_over_time(kube_handover_terms_begun_total[15m])
            ) > 5
          labels: { severity: warning, namespace: "{{ $labels.lease_namespace }}" }
          annotations:
            summary: The Lease {{ $labels.lease_namespace }}/{{ $labels.name }} keeps changing its leader.

        - alert: KubeHandoverWaitedForExpiry
          expr: |
            sum by (cluster, lease_namespace, name) (
              max_over_time(kube_handover_expiries_total[15m])
              - max_over_time(kube_handover_expiries_total[1h] offset 15m)
              or max_over_time(kube_handover_expiries_total[15m])
            ) > 0
          labels: { severity: warning, namespace: "{{ $labels.lease_namespace }}" }
          annotations:
            summary: The Lease {{ $labels.lease_namespace }}/{{ $labels.name }} was not released, and had to expire.

        - alert: KubeHandoverRenewalsLate
          expr: |
            sum by (cluster, lease_namespace, name) (
              max_over_time(kube_handover_renewals_late_total[15m])
              - max_over_time(kube_handover_renewals_late_total[1h] offset 15m)
              or max_over_time(kube_handover_renewals_late_total[15m])
            ) > 0
          labels: { severity: warning, namespace: "{{ $labels.lease_namespace }}" }
          annotations:
            summary: Renewals of the Lease {{ $labels.lease_namespace }}/{{ $labels.name }} have come near the deadline.

        - alert: KubeHandoverNotScraped
          expr: absent(lease:kube_handover_candidates:count)
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: Prometheus sees no candidate of any Lease, so no other alert of kube-handover can fire.
