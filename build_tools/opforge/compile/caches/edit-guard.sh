#!/bin/sh
# ccache runs the compiler through this. It hashes a source before the compiler reads it, so after
# an edit in between it would file the new object under the old text. A failure is never filed.
"$@" || exit
[ "$(stat -Lc %i:%z "$OPFORGE_SOURCE")" = "$OPFORGE_SOURCE_STATE" ]
