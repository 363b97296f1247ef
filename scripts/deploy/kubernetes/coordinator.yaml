# Holds the model, the samples and the run. A pod that replaces a lost one continues the run.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bitfront
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: bitfront
spec:
  selector:
    app.kubernetes.io/name: bitfront-coordinator
  ports:
    - port: 7711
---
apiVersion: batch/v1
kind: Job
metadata:
  name: bitfront
spec:
  backoffLimit: 6
  podReplacementPolicy: Failed # a second search on one run would be refused
  podFailurePolicy:
    rules:
      - action: Ignore # evicted or preempted
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      - action: FailJob # bad input, or budgets that no plan meets
        onExitCodes:
          operator: In
          values: [2, 3]
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bitfront-coordinator
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: search
          image: bitfront # as pushed to your registry
          command: [bitfront, search]
          args:
            - /data/model.onnx
            - --data=/data/samples.npy
            - --output=/data/run
            - --threads=0
            - --listen=tcp://0.0.0.0:7711
            - --secret-file=/secret/cluster.key
          ports:
            - containerPort: 7711
          resources:
            requests: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: bitfront}
        - name: secret
          secret: {secretName: bitfront, defaultMode: 0440}
