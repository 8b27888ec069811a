{# The same for a layer norm. #}
    {{ ours }}.scale: {{ theirs }}.weight
    {{ ours }}.bias: {{ theirs }}.bias
