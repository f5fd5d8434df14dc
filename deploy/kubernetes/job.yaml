# A training job. Its pod is Spark's driver, which makes the executors' pods and owns them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardfm-driver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardfm-driver
rules:
  - apiGroups: [""]
    resources: [pods, configmaps]
    verbs: [create, get, list, watch, patch, delete, deletecollection]
  # Spark looks for what it may have made, to reuse it or to clean up.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims]
    verbs: [list, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardfm-driver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shardfm-driver
subjects:
  - kind: ServiceAccount
    name: shardfm-driver
---
apiVersion: batch/v1
kind: Job
metadata:
  name: shardfm-train
spec:
  backoffLimit: 3 # A new driver goes on from the last checkpoint.
  podFailurePolicy:
    rules:
      - action: FailJob # Wrong options stay wrong.
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: shardfm-driver
      securityContext:
        runAsNonRoot: true
        fsGroup: 185
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          image: shardfm:0.1.0
          args:
            - shardfm
            - train
            - -Dangel.train.data.path=/shared/train
            - -Dangel.save.model.path=/shared/models/fm
            - -Dangel.workergroup.number=4
            - -Dangel.ps.memory.gb=4
            - -Dshardfm.ps.addresses=shardfm-server-0.shardfm-server:7100,shardfm-server-1.shardfm-server:7100
            - -Dangel.deploy.mode=KUBERNETES
            - -Dangel.kubernetes.master=https://kubernetes.default.svc
            - -Dangel.kubernetes.namespace=$(NAMESPACE)
            - -Dangel.kubernetes.container.image=shardfm:0.1.0
            - -Dspark.driver.host=$(POD_IP)
            - -Dspark.kubernetes.driver.pod.name=$(POD_NAME)
            - -Dspark.kubernetes.executor.volumes.persistentVolumeClaim.shared.mount.path=/shared
            - -Dspark.kubernetes.executor.volumes.persistentVolumeClaim.shared.options.claimName=shardfm
          env:
            - name: SHARDFM_TOKEN
              valueFrom:
                secretKeyRef: {name: shardfm, key: token}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          resources:
            requests: {cpu: "1", memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: shardfm}
