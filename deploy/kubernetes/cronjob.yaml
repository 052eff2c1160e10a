# Re-run a study every night on the cluster of cluster.yaml. The job fails if a trial fails or results shift.
#
#   kubectl create configmap regsweep-study --from-file ../study
#   kubectl apply --filename cronjob.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: regsweep-results
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 10Gi } }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: regsweep
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # a retry would compute nothing, succeed, and hide a shift
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
          containers:
            - name: driver
              image: regsweep:0.2.0
              args:
                - regsweep
                - run
                - /study/study.toml
                - --out=/results/study
                - --diff
                - --cluster=tls://regsweep-scheduler:8786
                - --tls-ca-file=/keys/tls.crt
                - --tls-cert=/keys/tls.crt
                - --tls-key=/keys/tls.key
              resources: { requests: { cpu: "1", memory: 2Gi }, limits: { memory: 4Gi } }
              securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
              volumeMounts:
                - { name: keys, mountPath: /keys, readOnly: true }
                - { name: study, mountPath: /study, readOnly: true }
                - { name: results, mountPath: /results }
          volumes:
            - { name: keys, secret: { secretName: regsweep-tls } }
            - { name: study, configMap: { name: regsweep-study } }
            - { name: results, persistentVolumeClaim: { claimName: regsweep-results } }
