# The shop's front end.
apiVersion: v1
kind: Service
metadata: {name: web, annotations: {outrigger.dev/window: "4"}}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: 'web'   # quoted on purpose
spec:
  replicas: 3
  selector:
    matchLabels: &labels
      app: web
  template:
    metadata:
      labels: *labels
      annotations:
        outrigger.dev/skip-outbound-ports: "25, 5432"
    spec:
      initContainers:
      # Runs before the server.
      - name: migrate
        image: shop/web:3
        command:
        - sh
        - -c
        - |
          migrate up
          # this line is part of the script

      containers:
      - name: web
        image: shop/web:3
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe: &probe
          httpGet:
            path: "/healthz"  # cheap
            port: http
            httpHeaders:
            - name: X-Probe
              value: "1"
          periodSeconds: 5
        livenessProbe: *probe
        startupProbe:
          tcpSocket:
            port: 8080
          failureThreshold: 30

      # Spread over zones.
      topologySpreadConstraints: []
      volumes: []  # none yet
# The end.
