# The Ray half of a night, for KubeRay, after spark-application.yaml. `run` with no log finds Spark's work done.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tailwise-train
spec:
  entrypoint: >-
    tailwise run --publish --lake=s3://shop/lake --config=/etc/tailwise/config.yaml
    --set=train.device=cuda --set=train.workers=4 --set=lock.wait=600
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  activeDeadlineSeconds: 28800
  # A retry cannot tell a refusal from a crash, and training already survives a lost worker.
  backoffLimit: 0
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: tailwise-ray
              envFrom: [{secretRef: {name: tailwise-aws}}]
              volumeMounts: [{name: config, mountPath: /etc/tailwise}]
              resources:
                limits: {cpu: "4", memory: 16Gi}
          volumes:
            - {name: config, configMap: {name: tailwise}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: tailwise-ray
                envFrom: [{secretRef: {name: tailwise-aws}}]
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
