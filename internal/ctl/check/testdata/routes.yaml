apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  clusterIP: 10.96.0.80
  ports:
    - {name: http, port: 80}
    - {name: grpc, port: 90}
---
apiVersion: v1
kind: Service
metadata:
  name: web-canary
spec:
  clusterIP: 10.96.0.81
  ports:
    - {name: http, port: 80}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - group: ""
      kind: Service
      name: web
      port: 80
  rules:
    - matches:
        - path: {type: PathPrefix, value: /search}
          headers:
            - {name: x-beta, value: "true"}
      timeouts:
        request: 1s500ms
      backendRefs:
        - name: web
          port: 80
          weight: 90
        - name: web-canary
          port: 80
          weight: 10
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata:
  name: cart
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, sectionName: grpc}
  rules:
    - matches:
        - method: {service: shop.Cart}
      backendRefs:
        - {name: web, port: 90}
