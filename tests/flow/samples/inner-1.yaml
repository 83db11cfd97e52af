params: {word: {}}
tasks:
  say: {run: [tee, -a, log], stdin: "{{ params.word }}\n"}
output: "{{ tasks.say.output | upper }}"
