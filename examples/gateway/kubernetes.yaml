# The gateway with the agent beside it, for Kubernetes 1.29 or later. Each pod is one host of the fleet.
#
# The image `gateway` holds this folder, its Python packages and the `resilience` command. The secret
# `gateway` has the keys `api-keys` and `redis-password`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 3
  selector:
    matchLabels: { app: gateway }
  template:
    metadata:
      labels: { app: gateway }
    spec:
      securityContext:
        # Only the user who made a segment can open it, so both containers run as one.
        runAsUser: 1000
        runAsNonRoot: true
      volumes:
        - name: engine
          emptyDir: { medium: Memory, sizeLimit: 256Mi }
      initContainers:
        # As a sidecar it starts before the gateway, and stops after it, so the last calls are reported.
        - name: agent
          restartPolicy: Always
          image: gateway
          command: [resilience, agent, --listen, "0.0.0.0:9464", --redis, "redis://redis:6379"]
          env:
            - { name: RESILIENCE_SHARED, value: /run/resilience/engine }
            - name: RESILIENCE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: gateway, key: redis-password }
          ports:
            - { name: metrics, containerPort: 9464 }
          # It does not wait for Redis: without that, each pod holds to the limits by itself.
          startupProbe:
            httpGet: { path: /metrics, port: metrics }
            periodSeconds: 1
            failureThreshold: 30
          volumeMounts:
            - { name: engine, mountPath: /run/resilience }
      containers:
        - name: gateway
          image: gateway
          command: [uvicorn, --host, 0.0.0.0, --port, "8000", --workers, "4", "app:app"]
          env:
            - { name: RESILIENCE_SHARED, value: /run/resilience/engine }
            - { name: UPSTREAM_URL, value: "http://model:9000" }
            - name: API_KEYS
              valueFrom:
                secretKeyRef: { name: gateway, key: api-keys }
          ports:
            - { name: http, containerPort: 8000 }
          readinessProbe:
            httpGet: { path: /health, port: http }
          volumeMounts:
            - { name: engine, mountPath: /run/resilience }
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: { app: gateway }
  ports:
    - { name: http, port: 80, targetPort: http }
