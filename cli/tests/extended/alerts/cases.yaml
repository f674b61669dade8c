# For `promtool test rules`, at the shipped durations. A sample every 15 s, so 4 are a minute.
rule_files: [rules.yml]
evaluation_interval: 15s
tests:
  - name: a rollout fires nothing and costs its gap, although the old leader's last sample lingers for 5 minutes
    interval: 15s
    input_series:
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", identity="old"}
        values: 600+15x8
      # It is read 9 s after its time, so it seems to have begun before the old one's last sample.
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", identity="new"}
        values: 0x7 8+15x72
      - series: kube_handover_leaderless_seconds_total{lease_namespace="a", name="app", identity="new"}
        values: 0x7 0.25x72
      # The other way round: for one scrape neither is seen to work.
      - series: kube_handover_working_seconds{lease_namespace="b", name="app", identity="old"}
        values: 600+15x7 stale
      - series: kube_handover_working_seconds{lease_namespace="b", name="app", identity="new"}
        values: 0x8 14+15x71
    promql_expr_test:
      - expr: &ever group by (alertname, namespace) (max_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 20m
        exp_samples: []
      - expr: &slo sum_over_time(lease:kube_handover_leaderless_seconds:15s[30d])
        eval_time: 20m
        exp_samples:
          - { labels: '{lease_namespace="a", name="app"}', value: 0.25 }
          - { labels: '{lease_namespace="b", name="app"}', value: 0 }

  - name: no leader for 5 minutes is counted once, and a leader of the same name elsewhere does not hide it
    interval: 15s
    input_series:
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", namespace="pods", identity="1"}
        values: 1+15x3 0x19 1+15x20
      - series: kube_handover_leaderless_seconds_total{lease_namespace="a", name="app", identity="1"}
        values: 0x23 300x20
      - series: kube_handover_working_seconds{lease_namespace="b", name="app", namespace="pods", identity="2"}
        values: 1+15x44
      - series: kube_handover_working_seconds{cluster="far", lease_namespace="a", name="app", identity="3"}
        values: 1+15x44
    alert_rule_test:
      - { alertname: KubeHandoverNoLeader, eval_time: 2m45s, exp_alerts: [] }
      - alertname: KubeHandoverNoLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: a, lease_namespace: a, name: app }
            exp_annotations: { summary: "The Lease a/app has candidates, and no working leader." }
      - { alertname: KubeHandoverNoLeader, eval_time: 6m, exp_alerts: [] }
    promql_expr_test:
      - expr: *ever
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="KubeHandoverNoLeader", namespace="a"}', value: 1 }]
      - expr: *slo
        eval_time: 10m
        exp_samples:
          - { labels: '{lease_namespace="a", name="app"}', value: 300 }
          - { labels: '{lease_namespace="b", name="app"}', value: 0 }
          - { labels: '{cluster="far", lease_namespace="a", name="app"}', value: 0 }

  - name: every replica is gone for 30 minutes, and a new pod ends it
    interval: 15s
    input_series:
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", identity="old"}
        values: 1+15x3 stale
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", identity="standby"}
        values: 0x4 stale
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", identity="new"}
        values: _x124 1+15x20
      - series: kube_handover_leaderless_seconds_total{lease_namespace="a", name="app", identity="new"}
        values: _x124 1800x20
    alert_rule_test:
      - alertname: KubeHandoverNoCandidates
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: a, lease_namespace: a, name: app }
            exp_annotations: { summary: Every candidate for the Lease a/app is gone. }
      - { alertname: KubeHandoverNoCandidates, eval_time: 31m, exp_alerts: [] }
    promql_expr_test:
      - expr: *ever
        eval_time: 35m
        exp_samples: [{ labels: '{alertname="KubeHandoverNoCandidates", namespace="a"}', value: 1 }]
      - expr: *slo
        eval_time: 35m
        exp_samples: [{ labels: '{lease_namespace="a", name="app"}', value: 1800 }]

  - name: two leaders for half a minute still fire once it is over
    interval: 15s
    input_series:
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", namespace="one", identity="old"}
        values: 600+15x5 stale
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", namespace="two", identity="new"}
        values: 0x3 5+15x80
    promql_expr_test:
      - expr: &now group by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="KubeHandoverTwoLeaders", namespace="a"}', value: 1 }]
      - { expr: *now, eval_time: 20m, exp_samples: [] }

  - name: flapping is six changes of holder or six terms of one, and neither five nor an old or deleted Lease
    interval: 15s
    input_series:
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", identity="1"}
        values: 1x100
      - series: kube_handover_lease_transitions{lease_namespace="a", name="app", identity="1"}
        values: 900+1x6 906x93
      - series: kube_handover_terms_begun_total{lease_namespace="b", name="app", identity="2"}
        values: 1+1x5 6x94
      - series: kube_handover_lease_transitions{lease_namespace="five", name="app", identity="3"}
        values: 900+1x5 905x94
      - series: kube_handover_lease_transitions{lease_namespace="deleted", name="app", identity="4"}
        values: 900x5 0 1x93
    promql_expr_test:
      - expr: *ever
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="KubeHandoverFlapping", namespace="a"}', value: 1 }
          - { labels: '{alertname="KubeHandoverFlapping", namespace="b"}', value: 1 }
      - { expr: *now, eval_time: 25m, exp_samples: [] }

  - name: what a pod counted before its first scrape fires, outlives the pod, and is not counted again after a failed scrape
    interval: 15s
    input_series:
      - series: kube_handover_working_seconds{lease_namespace="a", name="app", identity="1"}
        values: 1x140
      - series: kube_handover_expiries_total{lease_namespace="a", name="app", identity="1"}
        values: _x4 1x4 stale
      - series: kube_handover_renewals_late_total{lease_namespace="a", name="app", identity="2"}
        values: _x4 1x4 stale _x8 1x80 2x40
      - series: kube_handover_leaderless_seconds_total{lease_namespace="a", name="app", identity="1"}
        values: _x4 16x4 stale
      - series: kube_handover_leaderless_seconds_total{lease_namespace="a", name="app", identity="2"}
        values: _x4 2x4 stale _x8 2x80 3x40
    promql_expr_test:
      - expr: *now
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="KubeHandoverWaitedForExpiry", namespace="a"}', value: 1 }
          - { labels: '{alertname="KubeHandoverRenewalsLate", namespace="a"}', value: 1 }
      - { expr: *now, eval_time: 18m, exp_samples: [] }
      - expr: *now
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="KubeHandoverRenewalsLate", namespace="a"}', value: 1 }]
      - expr: *slo
        eval_time: 30m
        exp_samples: [{ labels: '{lease_namespace="a", name="app"}', value: 19 }]

  - name: nothing was ever scraped
    interval: 15s
    promql_expr_test:
      - expr: *ever
        eval_time: 16m
        exp_samples: [{ labels: '{alertname="KubeHandoverNotScraped"}', value: 1 }]

  - name: a shard that moves fires nothing, and one that nobody takes does
    interval: 15s
    input_series:
      - series: kube_handover_shard_working_seconds{lease_namespace="a", name="app", identity="1", shard="0"}
        values: 1+15x3 0x20
      - series: kube_handover_shard_working_seconds{lease_namespace="a", name="app", identity="2", shard="0"}
        values: 0x4 1+15x19
      - series: kube_handover_shard_working_seconds{lease_namespace="a", name="app", identity="1", shard="1"}
        values: 1+15x3 0x20
    promql_expr_test:
      - expr: group by (alertname, shard) (max_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="KubeHandoverShardWithoutWorker", shard="1"}', value: 1 }
