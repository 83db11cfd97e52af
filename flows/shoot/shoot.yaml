# Try it in this folder: botanist reconcile --sandbox -f .
apiVersion: core.gardener.cloud/v1beta1
kind: Shoot
metadata:
  name: orchard
  namespace: garden-demo
spec:
  cloudProfileName: demo
  region: north
  kubernetes:
    version: 1.28.4
    kubelet:
      maxPods: 64
  networking:
    type: calico
    nodes: 10.250.0.0/16
    pods: 100.96.0.0/11
    services: 100.64.0.0/13
  provider:
    type: local
    workers:
      # Everything else, the machine image included, is defaulted.
      - name: general
        minimum: 3
        maximum: 6
        zones: [north-a, north-b]
        machine:
          type: standard-4

      # A data volume for /var/lib, and kubelet settings that replace the Shoot's.
      - name: storage
        minimum: 2
        maximum: 2
        zones: [north-a]
        machine:
          type: highmem-8
          image: {name: gardenlinux, version: 934.11.0}
        volume: {size: 50Gi}
        dataVolumes:
          - {name: kubelet, size: 200Gi}
        kubeletDataVolumeName: kubelet
        kubernetes:
          kubelet:
            maxPods: 32
            evictionHard: {nodeFSAvailable: 10%}
        sysctls:
          vm.swappiness: "10"
        labels:
          example.com/workload: database
        taints:
          - {key: example.com/workload, value: database, effect: NoSchedule}

      # Another architecture, one minor version behind the control plane.
      - name: edge
        minimum: 1
        maximum: 4
        zones: [north-b]
        machine:
          type: arm-2
          architecture: arm64
        kubernetes:
          version: "1.27"
