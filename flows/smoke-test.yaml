format: 1
name: smoke-test
description: Waits for a service to come up, then checks its version and its main pages.

params:
  url: {description: "such as https://shop.example"}
  version: {description: the version that must be live}
  token: {secret: true, env: SMOKE_TOKEN}
  pages: [/, /catalog, /cart]

defaults:
  timeout: 2m
  attempt_timeout: 20s
  retry: {attempts: 3, delay: 200ms, factor: 2, jitter: 0.2}

tasks:
  healthy:
    http: "{{ params.url }}/healthz"
    retry: {delay: 200ms, factor: 2, max_delay: 5s}

  version:
    needs: healthy
    http: "{{ params.url }}/version"
    output: json

  is-current:
    needs: version
    env: {LIVE: "{{ tasks.version.output.version }}", WANTED: "{{ params.version }}"}
    run: '[ "$LIVE" = "$WANTED" ] || { echo "$LIVE is live, not $WANTED"; exit 2; }'
    severe_exit_codes: 2

  pages:
    needs: is-current
    for_each: params.pages
    limit: 2
    http:
      url: "{{ params.url }}{{ item }}"
      headers: {Authorization: "Bearer {{ params.token }}"}

  refuses-strangers:
    needs: healthy
    http: {url: "{{ params.url }}/cart", expect: [401, 403]}
