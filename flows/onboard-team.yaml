format: 1
name: onboard-team
description: >-
  Gives a team a namespace with a quota, rights and a registry token.
  `flow undo` takes the rights and the token away, and leaves the namespace with the team's work.

params:
  team: {description: the name of the team and of its namespace}
  groups: {type: list, description: the groups that may edit}
  size: {default: small, choices: [small, large]}
  registry_token: {secret: true, env: REGISTRY_TOKEN}

defaults:
  namespace: "{{ params.team }}"
  retry: {attempts: 5, delay: 500ms, factor: 2}
  timeout: 2m

tasks:
  namespace:
    apply:
      apiVersion: v1
      kind: Namespace
      metadata:
        name: "{{ params.team }}"
        labels: {pod-security.kubernetes.io/enforce: restricted}

  active:
    needs: namespace
    wait: {kind: Namespace, name: "{{ params.team }}", field: status.phase, value: Active}

  quota:
    needs: active
    apply:
      apiVersion: v1
      kind: ResourceQuota
      metadata: {name: team}
      spec:
        hard:
          requests.cpu: "{{ 64 if params.size == 'large' else 8 }}"
          requests.memory: "{{ 256 if params.size == 'large' else 32 }}Gi"

  token:
    needs: active
    apply:
      apiVersion: v1
      kind: Secret
      metadata: {name: registry}
      stringData: {token: "{{ params.registry_token }}"}
    undo:
      delete: {kind: Secret, name: registry}

  rights:
    label: Letting the team in, now that the quota holds
    needs: [quota, token]
    for_each: params.groups
    apply:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: "edit-{{ item }}"}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
      subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "{{ item }}"}]
    undo:
      delete: {kind: RoleBinding, name: "edit-{{ item }}"}
