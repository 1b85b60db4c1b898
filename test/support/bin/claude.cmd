@node "%~dp0\noClaude.cjs" %*
