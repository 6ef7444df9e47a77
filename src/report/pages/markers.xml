<?xml version="1.0" encoding="UTF-8"?>
<report-database>
  <description>Phasewright: {{ fab }}</description>
  <generator>phasewright check</generator>
  <top-cell>{{ top_cell }}</top-cell>
  <tags><tag><name>waived</name><description/></tag></tags>
  <categories>
    {%- for case in cases %}
    <category><name>{{ case.rule }}</name></category>
    {%- endfor %}
  </categories>
  <cells><cell><name>{{ top_cell }}</name></cell></cells>
  <items>
    {%- for case in cases %}
    {%- for item in case.unwaived.iter().chain(case.waived.iter()) %}
    <item>
      <tags>{% if loop.index > case.unwaived.len() %}waived{% endif %}</tags>
      <category>{{ self::quote_klayout_string(case.rule) }}</category>
      <cell>{{ top_cell }}</cell>
      <multiplicity>1</multiplicity>
      <values>
        {%- if let Some(marker) = item.marker %}<value>box: {{ marker }}</value>{% endif -%}
        <value>text: {{ self::quote_klayout_string(item.text) }}</value></values>
    </item>
    {%- endfor %}
    {%- endfor %}
  </items>
</report-database>
