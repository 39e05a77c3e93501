package auth

import (
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/hosts"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// Authorizer decides whether an action is allowed. It is safe for concurrent use.
type Authorizer struct {
	enabled, allowIfNoACL bool
	superUsers            map[Principal]bool
	image                 func() *metadata.Image
	denials               denialLog
}

// NewAuthorizer returns one that follows the ACLs of the latest image, which may be nil. Unless the settings turn
// ACLs on, it allows everything.
func NewAuthorizer(cfg *config.Config, image func() *metadata.Image, logger *slog.Logger) *Authorizer {
	a := &Authorizer{
		enabled: cfg.ACLs.Enabled, allowIfNoACL: cfg.ACLs.AllowIfNoACL, superUsers: map[Principal]bool{},
		image: image, denials: denialLog{logger: logger},
	}
	for _, name := range cfg.ACLs.SuperUsers {
		a.superUsers[Principal(name)] = true
	}
	return a
}

// Allows reports whether the action may go ahead.
func (a *Authorizer) Allows(action Action) bool {
	if !a.enabled || a.superUsers[action.Principal] {
		return true
	}
	acls := a.acls()
	return acls != nil && a.allowsOn(acls, &action, metadata.Pattern{
		Resource: action.Resource, Type: kmsg.ACLResourcePatternTypeLiteral, Name: action.Name,
	})
}

// AllowsAny is Allows for some resource of the action's type, which need not exist. It ignores the action's Name.
func (a *Authorizer) AllowsAny(action Action) bool {
	action.Name = "" // Only wildcards cover it.
	allowed, acls := a.Allows(action), a.acls()
	for _, principal := range action.principals() {
		if allowed || acls == nil {
			break
		}
		acls.GrantsOf(principal, action.Resource, func(grant metadata.Grant) bool {
			var v verdict
			v.add(&grant, &action)
			allowed = v.allowed && a.allowsOn(acls, &action, grant.Pattern)
			return !allowed
		})
	}
	return allowed
}

// AllowsEvery is Allows for every resource of the action's type that there may ever be. It ignores the action's Name.
func (a *Authorizer) AllowsEvery(action Action) bool {
	if !a.enabled || a.superUsers[action.Principal] {
		return true
	}
	acls := a.acls()
	if acls == nil {
		return false
	}
	var everywhere, anywhere verdict
	for _, principal := range action.principals() {
		acls.GrantsOf(principal, action.Resource, func(grant metadata.Grant) bool {
			if anywhere.add(&grant, &action); grant.Covers("") { // Only wildcards do.
				everywhere.add(&grant, &action)
			}
			return !anywhere.denied
		})
	}
	return everywhere.allowed && !anywhere.denied
}

// acls returns nil if the node cannot know them yet, which must not pass for there being none.
func (a *Authorizer) acls() *metadata.ACLs {
	if image := a.image(); image != nil && image.Index > 0 {
		return image.ACLs()
	}
	return nil
}

// allowsOn decides by the ACLs that cover all of a pattern.
func (a *Authorizer) allowsOn(acls *metadata.ACLs, action *Action, pattern metadata.Pattern) bool {
	var v verdict
	for _, principal := range action.principals() {
		acls.Covering(principal, pattern, func(grant metadata.Grant) { v.add(&grant, action) })
	}
	return !v.denied && (v.allowed || a.allowIfNoACL && !acls.Guards(pattern))
}

// principals returns the names under which ACLs speak of the client.
func (action *Action) principals() [2]string {
	return [...]string{string(action.Principal), metadata.AnyUser}
}

// verdict is what some grants say of an action.
type verdict struct{ allowed, denied bool }

func (v *verdict) add(grant *metadata.Grant, action *Action) {
	for rule := range grant.RulesAt(hosts.Plain(action.Host)) {
		named := rule.Operation == action.Operation || rule.Operation == kmsg.ACLOperationAll
		if rule.Permission == kmsg.ACLPermissionTypeDeny {
			v.denied = v.denied || named // To deny one operation is not to deny what it implies.
		} else {
			v.allowed = v.allowed || named || implied(rule.Operation) == action.Operation
		}
	}
}

// implied returns the operation that comes with the right to another, or else that other.
func implied(granted kmsg.ACLOperation) kmsg.ACLOperation {
	switch granted {
	case kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter:
		return kmsg.ACLOperationDescribe
	case kmsg.ACLOperationAlterConfigs:
		return kmsg.ACLOperationDescribeConfigs
	}
	return granted
}
