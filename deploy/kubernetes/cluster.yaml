# A Dask cluster over TLS, for the Dask Kubernetes operator. Push the image of ../Dockerfile to your registry,
# write its name here and in cronjob.yaml, and then:
#
#   openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=regsweep -keyout key.pem -out cert.pem
#   kubectl create secret tls regsweep-tls --cert cert.pem --key key.pem
#   kubectl apply --filename cluster.yaml
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: regsweep
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &user { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      volumes: &keys [{ name: keys, secret: { secretName: regsweep-tls } }]
      containers:
        - name: scheduler
          image: &image regsweep:0.2.0
          args:
            - dask
            - scheduler
            - --host=0.0.0.0
            - --port=8786
            - --no-dashboard
            - --dashboard-address=0.0.0.0:8787
            - --tls-ca-file=/keys/tls.crt
            - --tls-cert=/keys/tls.crt
            - --tls-key=/keys/tls.key
          # The operator needs the port http-dashboard. It has no authentication, so it serves only /health.
          env: [{ name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "['distributed.http.health']" }]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe: { tcpSocket: { port: tcp-comm }, periodSeconds: 10 }
          resources: { requests: { cpu: "1", memory: 1Gi }, limits: { memory: 2Gi } }
          securityContext: &confined { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts: &mounted [{ name: keys, mountPath: /keys, readOnly: true }]
    service:
      type: ClusterIP
      selector: { dask.org/cluster-name: regsweep, dask.org/component: scheduler }
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *user
      volumes: *keys
      containers:
        - name: worker
          image: *image
          args:
            - dask
            - worker
            - tls://regsweep-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            # Below the container's limit, so that regsweep stops one trial before the kernel kills the pod.
            - --memory-limit=6GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
            - --tls-ca-file=/keys/tls.crt
            - --tls-cert=/keys/tls.crt
            - --tls-key=/keys/tls.key
          resources: { requests: { cpu: "4", memory: 8Gi }, limits: { memory: 8Gi } }
          securityContext: *confined
          volumeMounts: *mounted
