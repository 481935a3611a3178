# fish completion for opcheck. The program itself knows its commands and options.

function __opcheck_complete
    set -l words (commandline --tokenize --cut-at-cursor --current-process)
    set -l word (commandline --cut-at-cursor --current-token)
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    set -l lines ($program __complete $words[2..] "$word" 2>/dev/null)
    if test "$lines[1]" = files
        # fish completes files for any command that it does not know.
        complete --do-complete "__opcheck_files $word"
    else
        string join \n -- $lines[2..]
    end
end

complete --command opcheck --no-files --arguments '(__opcheck_complete)'
