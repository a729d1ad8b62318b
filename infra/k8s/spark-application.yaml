# The Spark half of a night, for the Kubeflow Spark Operator. It and ray-job.yaml share one config and one secret:
#   kubectl create configmap tailwise --from-file=config.yaml
#   kubectl create secret generic tailwise-aws --from-env-file=aws.env
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: tailwise-prepare
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.2.0
  image: tailwise-spark
  mainApplicationFile: local:///opt/tailwise/submit.py
  arguments: [prepare, "s3://shop/log", "--lake=s3://shop/lake", --config=/etc/tailwise/config.yaml, --set=lock.wait=600]
  # Only the submission is tried again: the operator cannot tell bad input from a crash.
  restartPolicy:
    {type: OnFailure, onFailureRetries: 0, onFailureRetryInterval: 60, onSubmissionFailureRetries: 2, onSubmissionFailureRetryInterval: 60}
  volumes:
    - {name: config, configMap: {name: tailwise}}
  driver:
    cores: 2
    memory: 8g
    serviceAccount: spark-operator-spark
    envFrom: [{secretRef: {name: tailwise-aws}}]
    volumeMounts: [{name: config, mountPath: /etc/tailwise}]
  executor:
    instances: 8
    cores: 4
    memory: 12g
    envFrom: [{secretRef: {name: tailwise-aws}}]
