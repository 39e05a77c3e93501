package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/login"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

const maxSaltBytes = 256

// scramMechanisms is indexed by the protocol's number for each, less one.
var scramMechanisms = []string{sasl.NameSCRAM256, sasl.NameSCRAM512}

var errUserNamedTwice = wire.Errorf(kerr.DuplicateResource, "a request may name a user only once; send one for each mechanism")

func (s *Server) describeUsers(c *Call, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	err := c.permit(auth.Cluster)
	resp := &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: c.code(err), ErrorMessage: messageFor(err)}
	if err != nil {
		for _, asked := range req.Users {
			resp.Results = append(resp.Results, describeUser(metadata.User{Name: asked.Name}, err))
		}
		return resp
	}
	image := s.image()
	if len(req.Users) == 0 {
		for user := range image.Users() {
			resp.Results = append(resp.Results, describeUser(user, nil))
		}
	}
	named, errs := distinct(req.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return u.Name })
	for i, asked := range named {
		user := image.User(asked.Name)
		if errs[i] != nil {
			errs[i] = wire.Errorf(kerr.DuplicateResource, "the request names the user twice")
		} else if len(user.Credentials) == 0 {
			errs[i] = wire.Errorf(kerr.ResourceNotFound, "there is no such user")
		}
		resp.Results = append(resp.Results, describeUser(user, errs[i]))
	}
	return resp
}

func describeUser(user metadata.User, err error) kmsg.DescribeUserSCRAMCredentialsResponseResult {
	result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
	for i, mechanism := range scramMechanisms {
		if credential, has := user.Credential(mechanism); has && err == nil {
			result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
				Mechanism: int8(i + 1), Iterations: credential.Iterations,
			})
		}
	}
	return result
}

// askedChange is one item of a request, and what is wrong with it.
type askedChange struct {
	controller.UserChange
	err error
}

// alterUsers has one result for each user.
func (s *Server) alterUsers(c *Call, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	asked, errs := distinct(askedChanges(req), func(a askedChange) string { return a.Name })
	denied := c.permit(auth.Cluster)
	changes := make([]controller.UserChange, len(asked))
	for i, a := range asked {
		changes[i] = a.UserChange
		switch {
		case denied != nil:
			errs[i] = denied
		case errs[i] != nil:
			errs[i] = errUserNamedTwice
		default:
			errs[i] = a.err
		}
	}
	outcomes := askController(c, 0, changes, errs, func(ctx context.Context, changes []controller.UserChange) ([]error, error) {
		reply, err := s.controller.AlterUsers(ctx, controller.AlterUsersRequest{Changes: changes})
		return reply.Errs, err
	})
	resp := new(kmsg.AlterUserSCRAMCredentialsResponse)
	for i, change := range changes {
		err := cmp.Or(errs[i], outcomes[i])
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{
			User: change.Name, ErrorCode: c.code(err), ErrorMessage: messageFor(err),
		})
	}
	return resp
}

// askedChanges drops the salted passwords, with which anyone could log in, so that they reach no other node.
func askedChanges(req *kmsg.AlterUserSCRAMCredentialsRequest) (asked []askedChange) {
	for _, d := range req.Deletions {
		change := askedChange{UserChange: controller.UserChange{Name: d.Name, Delete: true}}
		change.Credential.Mechanism, change.err = mechanismOf(d.Name, d.Mechanism)
		asked = append(asked, change)
	}
	for _, u := range req.Upsertions {
		change := askedChange{UserChange: controller.UserChange{Name: u.Name}}
		change.Credential, change.err = credentialOf(u)
		asked = append(asked, change)
	}
	return asked
}

// mechanismOf checks what every change has.
func mechanismOf(user string, number int8) (string, error) {
	switch {
	case user == "":
		return "", wire.Errorf(kerr.UnacceptableCredential, "a user's name cannot be empty")
	case number < 1 || int(number) > len(scramMechanisms):
		return "", wire.Errorf(kerr.UnsupportedSaslMechanism, "%d is no SCRAM mechanism; 1 is SCRAM-SHA-256, and 2 is SCRAM-SHA-512", number)
	}
	return scramMechanisms[number-1], nil
}

func credentialOf(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) (none metadata.Credential, _ error) {
	mechanism, err := mechanismOf(u.Name, u.Mechanism)
	if err != nil {
		return none, err
	}
	switch keyBytes := sasl.Hash(mechanism)().Size(); {
	case u.Iterations < sasl.MinIterations || u.Iterations > sasl.MaxIterations:
		return none, wire.Errorf(kerr.UnacceptableCredential, "a credential needs %d to %d iterations, not %d",
			sasl.MinIterations, sasl.MaxIterations, u.Iterations)
	case len(u.Salt) == 0 || len(u.Salt) > maxSaltBytes:
		return none, wire.Errorf(kerr.UnacceptableCredential, "a salt needs 1 to %d bytes, not %d", maxSaltBytes, len(u.Salt))
	case len(u.SaltedPassword) != keyBytes:
		return none, wire.Errorf(kerr.UnacceptableCredential, "a salted password for %s has %d bytes, not %d, so no password would match this one",
			mechanism, keyBytes, len(u.SaltedPassword))
	}
	return login.NewCredential(mechanism, u.Salt, u.SaltedPassword, u.Iterations), nil
}
