apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 2
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      priorityClassName: gardener-system-900
      containers:
        - name: controller
          image: {{ .Values.image | quote }}
          ports:
            - {name: metrics, containerPort: {{ first .Values.usablePorts }}}
