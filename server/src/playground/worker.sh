#!/bin/sh
# A scripted worker that runs no model. It appends a line to a file in its task's scope, and commits.
# Some first attempts fail on purpose, so that the gate has submissions to reject.
set -eu
sleep "$((2 + $$ % 4))"

scope_path=$(sed -n 's/^You may change only: \([^,]*\).*/\1/p' "$TEAMPLANE_BRIEF")
case $scope_path in
    *'*'*) file="src/$TEAMPLANE_PLAN_ID.ts" ;;
    *.*) file=$scope_path ;;
    *) file="$scope_path/$TEAMPLANE_PLAN_ID.ts" ;;
esac
git reset --quiet --hard "$(git merge-base HEAD origin/main)"
mkdir -p "$(dirname "$file")"
echo "// $TEAMPLANE_PLAN_ID: written by a scripted worker" >>"$file"
teamplane lease acquire --key "file:$file" --wait || true

case $TEAMPLANE_ATTEMPT-$TEAMPLANE_PLAN_ID in
    1-cookies | 1-devices-page) echo '// FIXME' >>"$file" ;;
    1-limits | 1-reset) echo '// outside the scope' >>src/api.ts ;;
esac
sleep 2
git add --all
git commit --quiet --message "$(head -n 1 "$TEAMPLANE_BRIEF" | cut -d ' ' -f 4-) (scripted)"
