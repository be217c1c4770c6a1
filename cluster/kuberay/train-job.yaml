# Trains once, on the cluster from cluster.yaml.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fraudray-train
spec:
  clusterSelector:
    ray.io/cluster: fraudray
  entrypoint: >-
    python /opt/fraudray/jobs/train.py s3://cards/labelled --workers 2 --out s3://cards/models/current
  activeDeadlineSeconds: 14400 # marks the RayJob as failed; on a standing cluster, also run `ray job stop`
