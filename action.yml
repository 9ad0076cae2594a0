name: Verify the Teamplane log
description: Fails unless the team's tamper-evident log is whole.
inputs:
  control-plane-url:
    description: The server's URL.
    required: true
  token:
    description: Any token of the team's. With `checkpoint`, the team owner's.
    required: true
  checkpoint:
    description: A file from `teamplane audit sign`. The log is then checked on the runner, which needs `teamplane` on its PATH.
    required: false
  key:
    description: The file with the public key that signed the checkpoint.
    required: false
runs:
  using: composite
  steps:
    - shell: bash
      env:
        TEAMPLANE_URL: ${{ inputs.control-plane-url }}
        TEAMPLANE_TOKEN: ${{ inputs.token }}
        CHECKPOINT: ${{ inputs.checkpoint }}
        KEY: ${{ inputs.key }}
      run: '"$GITHUB_ACTION_PATH/scripts/verify-log"'
