# Answer each new issue with envlock's reading of it, judged against the project's matrix.
# Set the repository variable ENVLOCK_URL to the https address of envlock's git repository, with
# @COMMIT at its end. `envlock` on PyPI is an unrelated package.
#
# Anyone can write an issue. Its text goes from file to file, and never into an expression, a
# variable, a command line or the log. Only the last step has a token.
name: Answer an issue
on:
  issues:
    types: [opened]
permissions:
  contents: read
  issues: write

jobs:
  answer:
    # To answer only some, add: if: contains(github.event.issue.labels.*.name, 'bug')
    runs-on: ubuntu-latest
    timeout-minutes: 10
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install envlock
        env:
          ENVLOCK_URL: ${{ vars.ENVLOCK_URL }}
        run: |
          : "${ENVLOCK_URL:?set this repository variable to the address of envlock}"
          python3 -I -m venv "$RUNNER_TEMP/envlock"
          "$RUNNER_TEMP/envlock/bin/python" -I -m pip install --quiet "git+$ENVLOCK_URL"

      - name: Read the issue
        run: |
          issue="$RUNNER_TEMP/issue.txt" reading="$RUNNER_TEMP/reading.md"
          judge() { "$RUNNER_TEMP/envlock/bin/envlock" report --from "$issue" -o "$reading"; }

          # The body comes first, so that the reading's line numbers are its own.
          jq -r '.issue | .body // "", .title' "$GITHUB_EVENT_PATH" >"$issue"
          opening="This is an automatic reading of the text above, and it may be wrong."
          # An error may quote the issue, and a runner obeys some lines of a log.
          if ! judge 2>/dev/null; then
            opening="The text above cannot be read. If it holds a report, paste all of that again."
            # With no text, this asks for a report; or fails, and shows what the matrix has wrong.
            echo . >"$issue"
            judge
          fi
          # Without its title and data, `check --from` does not take the answer for a report.
          {
            printf '%s\n\n' "$opening"
            sed -e '1s/^### envlock: \([a-z]*\).*/### Verdict: \1/' -e '/^<details>/,$d' "$reading"
          } | jq -Rs '{body: .}' >"$RUNNER_TEMP/comment.json"

      - name: Post the answer
        env:
          TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.issue.number }}
        run: |
          curl --silent --show-error --fail --output /dev/null \
            --header "Authorization: Bearer $TOKEN" --header 'Content-Type: application/json' \
            --data-binary "@$RUNNER_TEMP/comment.json" \
            "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues/$NUMBER/comments"
