# A sweep on a Ray cluster that KubeRay (1.6 or later) starts for it, and removes afterwards.
# Push the Dockerfile's image to your registry, fill in `image` and MLFLOW_TRACKING_URI, then:
#   kubectl create configmap sweep --from-file=sweep.yaml=YOUR_SPEC
#   kubectl apply --filename jobs/rayjob.yaml
# MLflow's server refuses a service's name unless it was started with --allowed-hosts=mlflow:5000.
# To resume, delete the RayJob alone and apply this again: the workspace's claim outlasts it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sweeper
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweeper
spec:
  entrypoint: sweeper run /etc/sweep/sweep.yaml
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      # The head runs the sweep's driver, which trials must not starve.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          # MLflow knows a workspace by its host and path, so the name outlasts the pod.
          hostname: head
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: head
              image: &image registry.example.com/robustness-sweeper:0.3.0
              env:
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
                - {name: SWEEPER_HOME, value: /srv/lasting/workspace}
                - {name: SWEEPER_DATA, value: /srv/lasting/data}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: lasting, mountPath: /srv/lasting}
                - {name: sweep, mountPath: /etc/sweep}
          volumes:
            - {name: lasting, persistentVolumeClaim: {claimName: sweeper}}
            - {name: sweep, configMap: {name: sweep}}
    workerGroupSpecs:
      - groupName: trials
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: *image
                resources:
                  # For GPU trials, add nvidia.com/gpu: "1".
                  limits: {cpu: "4", memory: 8Gi}
