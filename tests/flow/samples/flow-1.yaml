# Format 1 with every key. Later versions must read this file as it is.
format: 1
name: sample
description: Every key of format 1
x-anchors: [&patient {timeout: 5m}]
params:
  site: north
  size: {type: integer, default: 2, choices: [1, 2], description: How many}
  token: {secret: true, env: SAMPLE_TOKEN, required: false}
  online: {type: boolean, default: false}
limits: {disk: 1}
defaults: {retry: 2, attempt_timeout: 1m, grace: 1s, env: {SITE: "{{ params.site }}"}, dir: .}
tasks:
  list:
    <<: *patient
    label: Listing
    run: echo list >> log; echo '["a", "b"]'
    output: json
    retry: {attempts: 3, delay: 10ms, factor: 2, max_delay: 1s, jitter: 0.1, severe_after: 1m}
    severe_exit_codes: [2]
  each:
    needs: list
    for_each: tasks.list.output
    limit: disk
    run: [tee, -a, log]
    stdin: "{{ item }}\n"
    undo: {run: [touch, "undone-{{ item }}"]}
  inner: {needs: each, flow: inner-1.yaml, params: {word: "{{ params.site }}"}}
  pause: {needs: inner, sleep: 1ms}
  call:
    when: params.online
    http: {url: "https://example.invalid", method: PUT, headers: {X-Size: 2}, json: {}, expect: [200], ca_file: ca.pem}
  post: {when: params.online, http: {url: "https://example.invalid", body: text}}
  create:
    when: params.online
    kubeconfig: kubeconfig
    context: lab
    namespace: demo
    apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: sample}}
  ready: {when: params.online, wait: {kind: Pod, selector: a=b, condition: Ready}}
  filled: {when: params.online, wait: {apiVersion: v1, kind: ConfigMap, name: sample, field: data.a, value: b}}
  rolled: {when: params.online, wait: {kind: Deployment, name: web, namespace: demo, rollout: true}}
  gone: {when: params.online, wait: {kind: Pod, name: old, deleted: true}}
  remove: {when: params.online, delete: {kind: ConfigMap, name: sample, wait: false}}
  joined: {needs: [pause, call]}
  last:
    needs: joined
    always: true
    resume: false
    run: cat >> log
    stdin: "{{ tasks.each.output | join('+') }} {{ tasks.inner.output }}"
output: "{{ tasks.inner.output }}"
