# Each alert has a row under "Alerts" in docs/monitoring.md.
groups:
  - name: provisor
    rules:
      - alert: ProvisorHasNoLeader
        expr: absent(provisor_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No provisor replica leads, so nothing is bought and gangs stay gated.
          description: Read the replicas' logs. `provisor release` frees what is held in the meantime.
      - alert: ProvisorCacheNotSynced
        expr: min by (kind) (provisor_cache_synced) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: provisor cannot follow {{ $labels.kind }}, and decides nothing until it can.
          description: The leader's log has the API server's answer. It is usually a missing right or CRD.
      - alert: ProvisorLoopStalled
        expr: (time() - provisor_last_decision_timestamp_seconds > 600) and (provisor_pending_pods > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pods are pending, and provisor has made no decision for ten minutes.
          description: Read the leader's log, then delete its pod so that another replica takes over.
      - alert: ProvisorDecisionsFail
        expr: sum(increase(provisor_decision_errors_total[10m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: provisor's decisions end in an error.
          description: The leader's log has the traceback.
      - alert: ProvisorPodPendingLong
        expr: max(provisor_pending_pod_oldest_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod has been pending for {{ $value | humanizeDuration }}.
          description: "`provisor explain pod/NAME -n NAMESPACE` gives the reason and the cheapest fix."
      - alert: ProvisorLaunchesFail
        expr: sum by (kind) (increase(provisor_cloud_errors_total{operation="launch", kind!="Quota"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Launches keep failing ({{ $labels.kind }}).
          description: The events of the Machines have the cloud's own message.
      - alert: ProvisorQuotaReached
        expr: sum(increase(provisor_cloud_errors_total{kind="Quota"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The cloud refused a launch because of an account quota.
          description: Raise the quota, or let the Provisioner use other families or capacity types.
      - alert: ProvisorProvisionerNotReady
        expr: min by (provisioner) (provisor_provisioner_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The Provisioner {{ $labels.provisioner }} can launch nothing.
          description: Its Ready condition says why.
      - alert: ProvisorOrphanFound
        expr: max(provisor_orphans) > 0 or sum(increase(provisor_orphans_terminated_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An instance with provisor's tags had no Machine.
          description: provisor terminates it. Find out what removed the Machine's finalizer; `provisor orphans` lists instances.
      - alert: ProvisorDrainStuck
        expr: max(provisor_drain_oldest_age_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: A node has been draining for {{ $value | humanizeDuration }}, and is still paid for.
          description: "`kubectl get machines.provisor.dev` shows which; its events name the pod that holds it."
      - alert: ProvisorPricesStale
        expr: max by (source) (provisor_cloud_data_age_seconds) > 2 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cloud's {{ $labels.source }} data is {{ $value | humanizeDuration }} old.
          description: provisor goes on with the last good data. The leader's log names the call that fails.
      - alert: ProvisorNearCostLimit
        expr: >-
          max by (provisioner) (provisor_cost_per_hour) > 0.9 * max by (provisioner) (provisor_cost_limit_per_hour)
          or max(provisor_cluster_cost_per_hour) > 0.9 * max(provisor_cluster_cost_limit_per_hour)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The hourly cost of {{ or $labels.provisioner "the cluster" }} is above 90% of its limit.
          description: At the limit, pods stay pending. Raise it, or find what grew.
