# Also serves the modules in interop/ and bench/.
version: "2"

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/klamm-io/klamm]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exptostd
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - godox
    - intrange
    - mirror
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gocognit]

  settings:
    gocognit:
      min-complexity: 30
    gocritic:
      disabled-checks: [appendAssign, ifElseChain]
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB,*rapid.T" }]
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
          arguments: [[], [], [{ skip-package-name-checks: true }]]

    # Patterns match whole paths. So one that names a single folder is anchored, or it could match a folder above the checkout.
    depguard:
      rules:
        other-clients:
          files: ["!$test", "!${config-path}/interop/**", "!${config-path}/bench/**"]
          deny:
            - { pkg: github.com/twmb/franz-go/pkg/kgo, desc: for tests only }
            - { pkg: github.com/twmb/franz-go/pkg/kadm, desc: for tests only }
        prometheus:
          files: ["!$test", "!**/server/monitor/**"]
          deny:
            - { pkg: github.com/prometheus, desc: "only monitor imports it, so that brokertest's importers do not link it" }
        stats:
          files: ["!$test", "**/server/stats/**"]
          deny:
            - { pkg: github.com/klamm-io/klamm/internal, desc: every layer of the server counts with it }
        client-and-shared:
          files: ["!$test", "${config-path}/client/**", "**/internal/inspect/*.go", "**/internal/recordtext/**", "**/internal/console/**", "**/internal/transport/**", "**/internal/sasl/**", "**/internal/jaas/**", "**/internal/keystore/**", "**/internal/assign/**", "**/internal/record/**", "**/internal/wire/**", "**/internal/explain/**", "**/internal/plain/**", "**/internal/memnet/**", "**/internal/notify/**", "**/internal/turns/**", "**/internal/regexpsize/**", "**/internal/checker/**", "**/internal/rig/**"]
          deny:
            - { pkg: github.com/klamm-io/klamm/internal/server, desc: the client and shared packages never import the server }
            - { pkg: github.com/klamm-io/klamm/broker, desc: the client and shared packages never import the server }
            - { pkg: github.com/klamm-io/klamm/internal/cli, desc: only main imports the commands }
        below-the-client:
          files: ["!$test", "**/internal/server/**", "**/internal/transport/**", "**/internal/sasl/**", "**/internal/jaas/**", "**/internal/keystore/**", "**/internal/assign/**", "**/internal/record/**", "**/internal/wire/**", "**/internal/explain/**", "**/internal/plain/**", "**/internal/memnet/**", "**/internal/notify/**", "**/internal/turns/**", "**/internal/regexpsize/**", "**/internal/checker/**"]
          deny:
            - { pkg: github.com/klamm-io/klamm/client, desc: imports point down }
            - { pkg: github.com/klamm-io/klamm/broker, desc: imports point down }
            - { pkg: github.com/klamm-io/klamm/internal/cli, desc: imports point down }
            - { pkg: github.com/klamm-io/klamm/internal/console, desc: imports point down }
        broker:
          files: ["!$test", "${config-path}/broker/**", "${config-path}/brokertest/**"]
          deny:
            - { pkg: github.com/klamm-io/klamm/internal/cli, desc: imports point down }
            - { pkg: github.com/klamm-io/klamm/internal/console, desc: imports point down }

        # The server's layers, from the top. Each rule names the layer above it, and repeats those above that.
        api:
          files: ["!$test", "**/server/api/**"]
          deny: [&node { pkg: github.com/klamm-io/klamm/internal/server/node }]
        delivery:
          files: ["!$test", "**/server/delivery/**"]
          deny: [*node, &api { pkg: github.com/klamm-io/klamm/internal/server/api }]
        coordinator:
          files: ["!$test", "**/server/coordinator/**"]
          deny: [*node, *api, &delivery { pkg: github.com/klamm-io/klamm/internal/server/delivery }]
        group-txn-share:
          files: ["!$test", "**/server/group/**", "**/server/txn/**", "**/server/share/**"]
          deny: [*node, *api, *delivery, &coordinator { pkg: github.com/klamm-io/klamm/internal/server/coordinator$ }]
        replica:
          files: ["!$test", "**/server/replica/**"]
          deny: [*node, *api, *delivery, *coordinator, &group { pkg: github.com/klamm-io/klamm/internal/server/group }, &txn { pkg: github.com/klamm-io/klamm/internal/server/txn }, &share { pkg: github.com/klamm-io/klamm/internal/server/share }]
        peer:
          files: ["!$test", "**/server/peer/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, &replica { pkg: github.com/klamm-io/klamm/internal/server/replica }]
        controller:
          files: ["!$test", "**/server/controller/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, &peer { pkg: github.com/klamm-io/klamm/internal/server/peer }]
        quorum:
          files: ["!$test", "**/server/quorum/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, &controller { pkg: github.com/klamm-io/klamm/internal/server/controller }]
        link:
          files: ["!$test", "**/server/link/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, &quorum { pkg: github.com/klamm-io/klamm/internal/server/quorum }]
        network:
          files: ["!$test", "**/server/network/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, *quorum, &link { pkg: github.com/klamm-io/klamm/internal/server/link }]
        login-certs:
          files: ["!$test", "**/server/login/**", "**/server/certs/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, *quorum, *link, &network { pkg: github.com/klamm-io/klamm/internal/server/network }]
        auth-quota:
          files: ["!$test", "**/server/auth/**", "**/server/quota/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, *quorum, *link, *network, &login { pkg: github.com/klamm-io/klamm/internal/server/login }, &certs { pkg: github.com/klamm-io/klamm/internal/server/certs }]
        metadata:
          files: ["!$test", "**/server/metadata/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, *quorum, *link, *network, *login, *certs, &auth { pkg: github.com/klamm-io/klamm/internal/server/auth }, &quota { pkg: github.com/klamm-io/klamm/internal/server/quota }]
        storage-raftlog:
          files: ["!$test", "**/server/storage/**", "**/server/raftlog/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, *quorum, *link, *network, *login, *certs, *auth, *quota, &metadata { pkg: github.com/klamm-io/klamm/internal/server/metadata }]
        datadir:
          files: ["!$test", "**/server/datadir/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, *quorum, *link, *network, *login, *certs, *auth, *quota, *metadata, &storage { pkg: github.com/klamm-io/klamm/internal/server/storage }, &raftlog { pkg: github.com/klamm-io/klamm/internal/server/raftlog }]
        config:
          files: ["!$test", "**/server/config/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, *quorum, *link, *network, *login, *certs, *auth, *quota, *metadata, *storage, *raftlog, &datadir { pkg: github.com/klamm-io/klamm/internal/server/datadir }]
        vfs:
          files: ["!$test", "**/server/vfs/**"]
          deny: [*node, *api, *delivery, *coordinator, *group, *txn, *share, *replica, *peer, *controller, *quorum, *link, *network, *login, *certs, *auth, *quota, *metadata, *storage, *raftlog, *datadir, &config { pkg: github.com/klamm-io/klamm/internal/server/config }]
