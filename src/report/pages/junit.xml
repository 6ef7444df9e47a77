<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="phasewright check" tests="{{ cases.len() }}" failures="{{ failures }}" errors="0">
  <testsuite name="{{ file }}" tests="{{ cases.len() }}" failures="{{ failures }}" errors="0" skipped="{{ skipped }}">
    {%- for case in cases %}
    <testcase classname="{{ file }}" name="{{ case.rule }}">
      {%- if let Some(first) = case.unwaived.first() %}
      <failure type="{{ case.rule }}" message="{{ first.text }}">
        {%- for item in case.unwaived %}
{{ item.text }}
        {%- endfor %}
      </failure>
      {%- else if let Some(first) = case.waived.first() %}
      <skipped message="{{ first.text }}"/>
      {%- endif %}
    </testcase>
    {%- endfor %}
  </testsuite>
</testsuites>
