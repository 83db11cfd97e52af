# What the infrastructure offers. Shoots take their defaults from here.
apiVersion: core.gardener.cloud/v1beta1
kind: CloudProfile
metadata:
  name: demo
spec:
  type: local
  regions:
    - name: north
      zones: [{name: north-a}, {name: north-b}]
  kubernetes:
    versions:
      - version: 1.28.4
      - version: 1.27.8
      - version: 1.26.11
  machineImages:
    - name: gardenlinux
      versions:
        - version: 934.11.0
          architectures: [amd64, arm64]
          cri: [{name: containerd}]
  machineTypes:
    - {name: standard-4, cpu: "4", gpu: "0", memory: 16Gi}
    - {name: highmem-8, cpu: "8", gpu: "0", memory: 64Gi}
    - {name: arm-2, cpu: "2", gpu: "0", memory: 4Gi, architecture: arm64}
