# Runs one compile: `sh launcher.sh LANGUAGE COMMAND...`, in the build folder.
# compiler_cache.py puts the variables above this line.

eval "key=\$key_$1\$OPFORGE_SURROUNDINGS last=\"\$option_$1 \$OPFORGE_COLOUR_$1\""
rivals= output=
shift
# sccache hashes -ffile-prefix-map as it is written, and only debug information needs it.
case "${cache##*/} $*" in *" -g"*) drop_maps= ;; "sccache "*) drop_maps=1 ;; *) drop_maps= ;; esac

# Relative paths are the same in every checkout, so caches hit. They also keep the project's own
# path out of the depfile, where ninja cannot read every character.
for word; do
  shift
  option=
  case $word in
    -ffile-prefix-map="$root"/* | -ffile-prefix-map="$build"*) [ "$drop_maps" ] && continue ;;
    -I/* | -isystem/* | -iquote/* | -idirafter/*) option=${word%%/*} word=/${word#*/} ;;
  esac
  case $word in
    "$build"/*) word=${word#"$build"/} ;;
    "$root"/*) word=$root_from_build/${word#"$root"/} ;;
  esac
  [ "$previous" = -c ] && source=$word
  [ "$previous" = -o ] && output=$word
  previous=$word
  set -- "$@" "$option$word"
done

[ -e "$output.uncached" ] && cache=
[ -e "$output.rivals" ] && read -r rivals < "$output.rivals" && key=$key$rivals
[ "$OPFORGE_STARTED" ] && printf '%s\n' "$output" >> "$OPFORGE_STARTED"

# The key stands for what a cache would miss: a compiler replaced behind a wrapper, and all that
# key.py lists.
case ${cache##*/} in
  ccache)
    export CCACHE_COMPILERCHECK="string:$key" CCACHE_BASEDIR="$root"
    export CCACHE_PREFIX="$OPFORGE_CCACHE_PREFIX" CCACHE_STATSLOG="$OPFORGE_CCACHE_LOG"
    export CCACHE_DEPEND=1  # a miss costs no extra preprocessing
    export OPFORGE_SOURCE="$source" OPFORGE_SOURCE_STATE="$(stat -Lc %i:%z "$source")"
    export PATH="runtime:$PATH"  # for edit-guard
    ;;
  sccache) export SCCACHE_C_CUSTOM_CACHE_BUSTER="$key" ;;
  *) export CCACHE_DISABLE=1 ;;  # a wrapper may still lead to ccache, which would lack the key
esac
exec ${cache:+"$cache"} $OPFORGE_PREFIX "$@" $last
