# Needed: it offers all three kinds that the Shoot asks for.
apiVersion: core.gardener.cloud/v1beta1
kind: ControllerRegistration
metadata:
  name: provider-demo
spec:
  resources:
    - {kind: ControlPlane, type: local}
    - {kind: Network, type: calico}
    - {kind: OperatingSystemConfig, type: gardenlinux}
  deployment:
    deploymentRefs: [{name: demo}]
---
# Not needed, unless the Shoot lists the type under spec.extensions.
apiVersion: core.gardener.cloud/v1beta1
kind: ControllerRegistration
metadata:
  name: audit-demo
spec:
  resources:
    - {kind: Extension, type: audit}
  deployment:
    deploymentRefs: [{name: demo}]
---
apiVersion: core.gardener.cloud/v1
kind: ControllerDeployment
metadata:
  name: demo
helm:
  # tar -C flows -cz init-chart | base64
  rawChart: |
    H4sIAAAAAAACA+2WzY7TMBDHc85TzAPQNEnTBnJdLkhohUDa+2wy21qb2MHjVFSl746T9GNVgRbEtoCY36FpPX+P7Y5n
    JkorNylXaN00uBSxJ5/Ph6fn/Dl8T7J8Nk/idNGPJ34kC2AeXIGOHVqA4D9FneJ/039GG2zqC8R/kWU/jH+S52fxT/LZ
    IoBY4n9xsFV3ZFkZXcA6DTU2VEBFjZnQF0e6N4QVcWlV6wbRJ4e6YlAaHowF1HDUQWm0s6auyUbwznlNg0uCyhCDNm6l
    9DIK14fF4iiJ4jAQ/pr8d9S0NTri6QXy/9fqfxrHqdT/Pxb/itrabBrSL9MOnqv/eZKexX8eZ1L/r17/sW15uk7CR6Wr
    At4eL0HYkMMKHRYhwNghtluIPlJNyBTd+hHY7UJuqewV1k9UJXIBqf/FXlU6Y3sLQIOuXL3He6q9eesX/K6rndcebuN+
    3pMd9NQ/48Ivvt9ST2uVscptbmpkvh1OsURbkSY74Q379SZv4ngv7lsZKm/iw3SAyf7spzZ3NMHY68ad3GHdEUdj9/sK
    nzvjhv/nJG6NdU8cj863o3d/UqtKfnXawgevHjw/KMvu6L9jvK+pN/Jw3t/O//Xo9+VfAJ/L/zg7z/80Wcwk/69S/8d7
    a2mp2NlN9Pja31wzbbFjKmZRIq9ogiAIgiAIgiAIgiAIgiAIgiAI/xbfAI25y/cAKAAA
