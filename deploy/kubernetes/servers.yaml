# Parameter servers, at shardfm-server-N.shardfm-server:7100. They need the Secret `shardfm`.
apiVersion: v1
kind: Service
metadata:
  name: shardfm-server
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: shardfm-server
  ports:
    - {name: grpc, port: 7100}
    - {name: metrics, port: 9100}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shardfm-server
spec:
  replicas: 2
  serviceName: shardfm-server
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: shardfm-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shardfm-server
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9100"
        prometheus.io/path: /metrics
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 185
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: shardfm:0.1.0
          args:
            - shardfm
            - server
            - --host=0.0.0.0
            - --port=7100
            - --health-port=7101 # Port 7100 speaks only TLS, and gRPC probes do not.
            - --metrics-port=9100
            - --root=/shared
          env:
            - name: SHARDFM_TOKEN
              valueFrom:
                secretKeyRef: {name: shardfm, key: token}
          ports:
            - {name: grpc, containerPort: 7100}
            - {name: health, containerPort: 7101}
            - {name: metrics, containerPort: 9100}
          readinessProbe:
            grpc: {port: 7101}
            periodSeconds: 5
            timeoutSeconds: 5
          # A restart loses the shard, so only two minutes without an answer cause one.
          livenessProbe:
            grpc: {port: 7101}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: # The job's angel.ps.memory.gb, and room for the interpreter and buffers.
            requests: {cpu: "1", memory: 5Gi}
            limits: {memory: 5Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: shardfm}
