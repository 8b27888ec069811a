{# The rules for a linear layer that is `ours` here and `theirs` in the file. #}
    {{ ours }}.weight: {from: {{ theirs }}.weight, transpose: true}
    {{ ours }}.bias: {{ theirs }}.bias
