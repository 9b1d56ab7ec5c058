apiVersion: v1
kind: Namespace
metadata:
  name: shop
  annotations:
    outrigger.dev/inject: enabled
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    outrigger.dev/balancer: round-robbin
    outrigger.dev/mtls: strict
    outrigger.dev/window: off
    outrigger.io/timeout: 2s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  labels:
    outrigger.dev/inject: enabled
  annotations:
    outrigger.dev/timeout: 2s
spec:
  template:
    metadata:
      annotations:
        outrigger.dev/mtls: strict
    spec:
      containers:
        - name: web
---
apiVersion: v1
kind: Pod
metadata:
  name: tool
spec:
  containers:
    - name: shell
      securityContext:
        runAsUser: 21337
