# Data, models and checkpoints. The driver, the executors and the servers all mount it at /shared.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shardfm
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
