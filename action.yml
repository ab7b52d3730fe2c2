name: RNN conformance
description: Run rnn-conformance on a compiler or a kernel, and write its page, badges and job summary
inputs:
  target:
    description: The target, such as acme.py:target
    required: true
  baseline:
    description: The file of known failures
    default: ""
  level:
    description: smoke, standard or full. By default standard, or smoke for a baseline of that level
    default: ""
  out:
    description: The folder for report.json, index.html and badges/
    default: rnn-results
runs:
  using: composite
  steps:
    - name: Install
      shell: bash
      run: python -m pip install "$GITHUB_ACTION_PATH[onnx]"
    - name: Run
      shell: bash
      env:
        TARGET: ${{ inputs.target }}
        BASELINE: ${{ inputs.baseline }}
        LEVEL: ${{ inputs.level }}
        OUT: ${{ inputs.out }}
      run: |
        status=0
        rnn-conformance run "--target=$TARGET" "--out=$OUT" ${BASELINE:+"--baseline=$BASELINE"} \
          ${LEVEL:+"--level=$LEVEL"} || status=$?
        if [ "$status" -le 1 ]; then
          rnn-conformance report --format markdown -- "$OUT/report.json" >> "$GITHUB_STEP_SUMMARY"
          rnn-conformance report --format html "--out=$OUT/index.html" -- "$OUT/report.json"
          rnn-conformance badge "--out=$OUT/badges" -- "$OUT/report.json"
        fi
        exit "$status"
