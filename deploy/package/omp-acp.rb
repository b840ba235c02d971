class OmpAcp < Formula
  desc "Oh My Pi for every editor that speaks the Agent Client Protocol"
  homepage "@BASE@"
  version "@VERSION@"
  license "MIT"

@ARCHIVES@

  def install
    bin.install "bin/omp-acp", "bin/omp-acp-shim"
    man1.install Dir["man/*.1"]
    bash_completion.install "completions/omp-acp.bash" => "omp-acp"
    zsh_completion.install "completions/_omp-acp"
    fish_completion.install "completions/omp-acp.fish"
    doc.install "README.md", "CHANGELOG.md", "docs"
  end

  def caveats
    <<~TEXT
      Keep a daemon running:  omp-acp service install
      After an upgrade:       omp-acp service restart
    TEXT
  end

  test do
    assert_match version.to_s, shell_output("#{bin}/omp-acp-shim --version")
    assert_match "OMP_ACP_SERVER", shell_output("#{bin}/omp-acp serve 2>&1", 78)
  end
end
