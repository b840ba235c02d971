(require 'agent-shell)

(setq agent-shell-preferred-agent-config
      (agent-shell-make-agent-config
       :identifier 'omp
       :mode-line-name "OMP"
       :buffer-name "OMP"
       :shell-prompt "OMP> "
       :shell-prompt-regexp "OMP> "
       ;; Without :context-buffer the shell waits for ever.
       :client-maker (lambda (buffer)
                       (acp-make-client :command "omp-acp-shim"
                                        :command-params '("--port" "8282")
                                        :context-buffer buffer))))
(add-to-list 'agent-shell-agent-configs agent-shell-preferred-agent-config)
