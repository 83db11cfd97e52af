format: 1
name: rollout
description: >-
  Rolls out a web application and waits until it runs everywhere.
  `flow undo` removes it, the Service first.

params:
  image: {description: the container image}
  app: web
  replicas: {default: 2, type: integer}
  namespace: default
  context: {required: false, description: the cluster; by default the current one}

defaults:
  context: "{{ params.context }}"
  namespace: "{{ params.namespace }}"
  retry: {attempts: 5, delay: 500ms, factor: 2}
  timeout: 10m

x-labels: &labels
  app.kubernetes.io/name: "{{ params.app }}"

tasks:
  deployment:
    apply:
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: "{{ params.app }}", labels: *labels}
      spec:
        replicas: "{{ params.replicas }}"
        selector: {matchLabels: *labels}
        template:
          metadata: {labels: *labels}
          spec:
            containers:
              - name: app
                image: "{{ params.image }}"
                ports: [{name: http, containerPort: 8080}]
                readinessProbe: {tcpSocket: {port: http}}
    undo:
      delete: {kind: Deployment, name: "{{ params.app }}"}

  rolled-out:
    label: Waiting for the new replicas
    needs: deployment
    wait: {kind: Deployment, name: "{{ params.app }}", rollout: true}

  service:
    needs: rolled-out
    apply:
      apiVersion: v1
      kind: Service
      metadata: {name: "{{ params.app }}", labels: *labels}
      spec:
        selector: *labels
        ports: [{port: 80, targetPort: http}]
    undo:
      delete: {kind: Service, name: "{{ params.app }}"}

output: "{{ tasks.service.output.spec.clusterIP }}"
