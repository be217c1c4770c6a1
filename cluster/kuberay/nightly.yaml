# Scores yesterday's delivery at 03:00 UTC, on a cluster that exists only for the job.
# RayCronJob needs KubeRay 1.6 or later, with the feature gate of that name switched on.
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: fraudray-nightly
spec:
  # By the operator's clock, which is UTC unless you changed it. KubeRay 1.6 knows no other, and refuses `timeZone`.
  # From 1.7 you can add `timeZone: Europe/Paris`, say. Keep --at and --zone the same as the schedule.
  schedule: "0 3 * * *"
  jobTemplate:
    # Two shells read this in turn, so keep it free of quotes, $ and &.
    entrypoint: >-
      python /opt/fraudray/jobs/scheduled.py --at 03:00 --zone UTC --wait-hours 3
      s3://cards/dumps/date={day} --history s3://cards/dumps --model s3://cards/models/current
      --out s3://cards/scores/date={day}
    backoffLimit: 2 # for crashes: a retry starts at once, and resumes from the finished partitions
    activeDeadlineSeconds: 18000 # the wait, and two hours of work
    shutdownAfterJobFinishes: true
    rayClusterSpec:
      rayVersion: "2.61.0"
      authOptions:
        mode: token
      headGroupSpec:
        rayStartParams:
          num-cpus: "0"
        template:
          spec:
            containers:
              - name: head
                image: fraudray:cpu
                envFrom:
                  - secretRef: {name: fraudray-storage}
                resources:
                  limits: {cpu: "2", memory: 8Gi}
      workerGroupSpecs:
        - groupName: cpu
          replicas: 2
          minReplicas: 2
          maxReplicas: 2
          template:
            spec:
              containers:
                - name: worker
                  image: fraudray:cpu
                  envFrom:
                    - secretRef: {name: fraudray-storage}
                  resources:
                    limits: {cpu: "8", memory: 16Gi}
