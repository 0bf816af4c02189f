# Trains on a v5e 4x4 slice of GKE. Fill in IMAGE and BUCKET, then: kubectl apply -f gke_job.yaml
apiVersion: v1
kind: Service
metadata: {name: spanbert}
spec: {clusterIP: None, selector: {job-name: spanbert}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: spanbert}
spec:
  completionMode: Indexed
  completions: 4  # A v5e 4x4 slice has four hosts.
  parallelism: 4
  backoffLimit: 1000
  podFailurePolicy:
    rules: [{action: FailJob, onExitCodes: {operator: In, values: [2]}}]  # A user error.
  template:
    spec:
      subdomain: spanbert
      restartPolicy: Never
      terminationGracePeriodSeconds: 600  # Time to save a checkpoint. A Spot node may allow less.
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
        cloud.google.com/gke-tpu-topology: 4x4
      containers:
        - name: train
          image: IMAGE
          command: [spanbert, train, --config=base, "--workdir=gs://BUCKET/runs/base",
            "--config.data.train=gs://BUCKET/corpus"]
          resources: {limits: {google.com/tpu: 4}}
