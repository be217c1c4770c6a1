# A standing, autoscaling cluster. Push the images from cluster/Dockerfile and put their names here.
# The Secret `fraudray-storage` holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_DEFAULT_REGION.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: fraudray
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2 # tells jobs how large the cluster can grow
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # drivers only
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
      replicas: 1
      minReplicas: 1 # a job sizes its work by the CPUs that it finds at its start
      maxReplicas: 8
      template:
        spec:
          containers:
            - name: worker
              image: fraudray:cpu
              envFrom:
                - secretRef: {name: fraudray-storage}
              resources:
                limits: {cpu: "8", memory: 16Gi}
    - groupName: gpu # grows when a job passes --gpus
      replicas: 0
      minReplicas: 0
      maxReplicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: fraudray:cuda
              envFrom:
                - secretRef: {name: fraudray-storage}
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
