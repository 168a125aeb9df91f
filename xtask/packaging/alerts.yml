# Prometheus alert rules for Tindra. Scrape each process's --metrics-listen under the job name "tindra".
groups:
  - name: tindra-processes
    rules:
      - alert: TindraDown
        expr: up{job="tindra"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: "Read its log, and start it again."
      - alert: TindraNotReady
        expr: tindra_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs and is not ready."
          description: "Its /readyz says why."
      - alert: TindraDescriptorsRunningOut
        expr: process_open_fds{job="tindra"} / process_max_fds{job="tindra"} > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has used most of its file descriptors."
          description: "Raise LimitNOFILE in its unit."

  - name: tindra-edges
    rules:
      - alert: TindraPlatformErrors
        expr: sum by (instance) (rate(tindra_edge_errors_total{fault="platform"}[5m])) / sum by (instance) (rate(tindra_edge_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of requests at {{ $labels.instance }} fail through no fault of the site."
          description: "The code label of tindra_edge_errors_total says how, and the edge's log says why."
      - alert: TindraNodeEjected
        expr: tindra_edge_nodes{state="ejected"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps its requests away from a failing node."
          description: "The edge's log names the node. Check that node's log, and the network between the two."
      - alert: TindraConnectionsRunningOut
        expr: tindra_edge_connections{state="free"} / ignoring (state) sum without (state) (tindra_edge_connections) < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its limit of visitors' connections."
          description: "Raise --max-visitors, or add an edge."

  - name: tindra-members
    rules:
      - alert: TindraRequestsQueue
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(tindra_agent_queue_seconds_bucket[5m]))) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Requests wait over a second for an instance on {{ $labels.instance }}."
          description: "Add a node, or raise --node-memory-mib or --max-instances."
      - alert: TindraControlPlaneUnreachable
        expr: tindra_member_silence_seconds > 120
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.role }} at {{ $labels.instance }} has lost its control plane."
          description: "It goes on serving, and misses deploys. Its log has the cause."
      - alert: TindraMemberCertificateExpiring
        expr: tindra_member_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.role }} at {{ $labels.instance }} cannot renew its certificate."
          description: "It leaves the cluster within a week unless it reaches the control plane."
      - alert: TindraLogLinesDropped
        expr: rate(tindra_member_log_lines_dropped_total[10m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps dropping lines of sites' logs."
          description: "A site logs too much, or the control plane is slow to store it."

  - name: tindra-control-plane
    rules:
      - alert: TindraStoreUnreachable
        expr: tindra_control_store_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The control plane at {{ $labels.instance }} cannot use its database."
          description: "Sites are still served. Deploys and changes fail until the database is back."
      - alert: TindraControlPlaneErrors
        expr: rate(tindra_control_requests_total{status="5xx"}[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The control plane at {{ $labels.instance }} fails calls."
          description: "Check its log, its disk and its object store."
      - alert: TindraNoReadyNode
        expr: tindra_control_nodes{state="ready"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No agent is ready, so no function can run."
          description: "Run tindra fleet status."
      - alert: TindraManyNodesSilent
        expr: tindra_control_protecting == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "So many agents have fallen silent that the control plane evicts none."
          description: "Check the network between them and {{ $labels.instance }}."
      - alert: TindraDiskFillingUp
        expr: tindra_disk_free_bytes < tindra_disk_size_bytes / 10 and tindra_disk_free_bytes < 20 * 2^30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The data folder's disk on {{ $labels.instance }} is nearly full, and deploys will be refused."
          description: "Enlarge the disk, or keep fewer deploys, logs or snapshots."
      - alert: TindraEdgeLagging
        expr: tindra_control_edges{state="lagging"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An edge does not serve the newest view."
          description: "tindra fleet status names it, and its log says what it refuses or cannot fetch."
      - alert: TindraSiteCertificateExpiring
        expr: tindra_control_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "A certificate that visitors are shown ends within a week."
          description: "tindra cert list names it."
      - alert: TindraCertificateOrdersFailing
        expr: tindra_control_failed_orders > 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "The certificate authority keeps refusing a host."
          description: "tindra cert list has its reason."
