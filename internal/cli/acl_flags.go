package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/client"
)

const (
	wildcard = "*"
	userType = "User:"
)

// operationsOn lists the operations that mean something for each type of resource.
var operationsOn = map[client.ResourceType][]client.Operation{
	client.ResourceTopic: {
		client.OpAll, client.OpRead, client.OpWrite, client.OpCreate, client.OpDelete, client.OpAlter, client.OpDescribe,
		client.OpDescribeConfigs, client.OpAlterConfigs,
	},
	client.ResourceGroup: {client.OpAll, client.OpRead, client.OpDelete, client.OpDescribe, client.OpDescribeConfigs, client.OpAlterConfigs},
	client.ResourceCluster: {
		client.OpAll, client.OpCreate, client.OpAlter, client.OpDescribe, client.OpDescribeConfigs, client.OpAlterConfigs,
		client.OpClusterAction, client.OpIdempotentWrite,
	},
	client.ResourceTransactionalID: {client.OpAll, client.OpWrite, client.OpDescribe, client.OpTwoPhaseCommit},
}

// A role is the operation that a job needs on each type of resource.
type role map[client.ResourceType]client.Operation

var (
	// A transaction that commits a group's offsets needs that group.
	producerRole = role{client.ResourceTopic: client.OpWrite, client.ResourceTransactionalID: client.OpWrite, client.ResourceGroup: client.OpRead}
	consumerRole = role{client.ResourceTopic: client.OpRead, client.ResourceGroup: client.OpRead}
)

// aclFlags describe ACLs to make, or to look for.
type aclFlags struct {
	resources          []client.Resource
	operations         []client.Operation
	hosts              []string
	producer, consumer bool
	allow, deny        bool
}

// resourceFlag returns the name of the flag for such a resource.
func resourceFlag(r client.Resource) string {
	name := strings.ToLower(strings.Replace(string(r.Type), "Id", "-id", 1))
	if r.Prefix {
		name += "-prefix"
	}
	return name
}

func addACLFlags(cmd *cobra.Command) *aclFlags {
	f, flags := new(aclFlags), cmd.Flags()
	for _, kind := range []struct {
		client.ResourceType
		noun, shorthand string
	}{{client.ResourceTopic, "topic", "t"}, {client.ResourceGroup, "group", "g"}, {client.ResourceTransactionalID, "transactional id", ""}} {
		whole := client.Resource{Type: kind.ResourceType}
		flags.FuncP(resourceFlag(whole), kind.shorthand, "the "+kind.noun+" of this `NAME`; may be repeated", f.adder(whole))
		flags.Func(resourceFlag(whole.Prefixed()), "each "+kind.noun+" that starts with this `TEXT`; may be repeated", f.adder(whole.Prefixed()))
	}
	completeFlag(cmd, "topic", completeTopics)
	completeFlag(cmd, "group", completeGroups)
	flags.BoolFunc("cluster", "the cluster itself", func(text string) error {
		if f.resources = append(f.resources, client.ClusterResource()); text != "true" {
			return errors.New("it takes no value")
		}
		return nil
	})
	flags.FuncP("operation", "o", "these `OPERATIONS`, such as read,write; or all", f.addOperations)
	flags.Func("host", "only from this IP `ADDRESS` or CIDR block; may be repeated", func(host string) error {
		f.hosts = append(f.hosts, host)
		return nil
	})
	return f
}

func (f *aclFlags) addRoles(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.producer, "producer", false, "what a producer needs: Write on the topics and any transactional ids, and Read on any groups")
	cmd.Flags().BoolVar(&f.consumer, "consumer", false, "what a consumer needs: Read on the topics and groups")
}

func (f *aclFlags) addPermissions(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.allow, "allow", false, "only the ACLs that allow")
	cmd.Flags().BoolVar(&f.deny, "deny", false, "only the ACLs that deny")
	cmd.MarkFlagsMutuallyExclusive("allow", "deny")
}

func (f *aclFlags) adder(r client.Resource) func(string) error {
	return func(name string) error {
		if r.Name = name; name == "" {
			return errors.New("give a name")
		}
		f.resources = append(f.resources, r)
		return nil
	}
}

// addOperations takes names in any case, with or without a mark between their words.
func (f *aclFlags) addOperations(list string) error {
	var known []client.Operation
	for _, operations := range operationsOn {
		known = append(known, operations...)
	}
	known = slices.Compact(slices.Sorted(slices.Values(known)))
	for name := range strings.SplitSeq(strings.NewReplacer("-", "", "_", "", " ", "").Replace(list), ",") {
		at := slices.IndexFunc(known, func(op client.Operation) bool { return strings.EqualFold(string(op), name) })
		if at < 0 {
			return fmt.Errorf("give some of %v", known)
		}
		f.operations = append(f.operations, known[at])
	}
	return nil
}

// operationsFor returns those that the flags name for a type of resource.
func (f *aclFlags) operationsFor(kind client.ResourceType) []client.Operation {
	operations := slices.Clone(f.operations)
	if f.producer && producerRole[kind] != "" {
		operations = append(operations, producerRole[kind])
	}
	if f.consumer && consumerRole[kind] != "" {
		operations = append(operations, consumerRole[kind])
	}
	return slices.Compact(slices.Sorted(slices.Values(operations)))
}

func (f *aclFlags) has(kind client.ResourceType) bool {
	return slices.ContainsFunc(f.resources, func(r client.Resource) bool { return r.Type == kind })
}

func principalOf(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return userType + name
}

// acls returns the ACLs to make. It refuses one that would match nothing, since a denial would then protect nothing.
func (f *aclFlags) acls(principals []string, permission client.Permission) (acls []client.ACL, _ error) {
	if err := cmp.Or(checkPrincipals(principals), f.checkComplete(), checkHosts(f.hosts)); err != nil {
		return nil, err
	}
	hosts := f.hosts
	if len(hosts) == 0 {
		hosts = []string{wildcard}
	}
	for _, r := range f.resources {
		operations := f.operationsFor(r.Type)
		if err := checkResource(r, operations); err != nil {
			return nil, err
		}
		for _, name := range principals {
			for _, op := range operations {
				for _, host := range hosts {
					acls = append(acls, client.ACL{Principal: principalOf(name), Host: host, Permission: permission, Operation: op, Resource: r})
				}
			}
		}
	}
	return acls, nil
}

func (f *aclFlags) checkComplete() error {
	switch {
	case len(f.resources) == 0:
		return errors.New("name a resource with --topic, --group, --transactional-id or --cluster")
	case (f.producer || f.consumer) && !f.has(client.ResourceTopic):
		return errors.New("--producer and --consumer need --topic or --topic-prefix")
	case f.consumer && !f.has(client.ResourceGroup):
		return errors.New("--consumer needs --group or --group-prefix; for a consumer without a group, give --operation read")
	case f.producer && !f.consumer && f.has(client.ResourceGroup) && !f.has(client.ResourceTransactionalID):
		return errors.New("a producer needs a group only to commit its offsets in a transaction; give --transactional-id too, or --consumer")
	}
	return nil
}

var principalForm = regexp.MustCompile(`(?s)^[A-Z][a-z][A-Za-z]*:.+`)

func checkPrincipals(names []string) error {
	if len(names) == 0 {
		return errors.New("name a principal, such as alice or User:alice")
	}
	for _, name := range names {
		if !principalForm.MatchString(principalOf(name)) {
			return fmt.Errorf("%q is no principal; write %sNAME, in just that case", name, userType)
		}
	}
	return nil
}

func checkHosts(hosts []string) error {
	for _, host := range hosts {
		_, addressErr := netip.ParseAddr(host)
		if _, blockErr := netip.ParsePrefix(host); addressErr != nil && blockErr != nil && host != wildcard {
			return fmt.Errorf("--host %q would match nobody; give an IP address, or a block such as 10.0.0.0/8", host)
		}
	}
	return nil
}

func checkResource(r client.Resource, operations []client.Operation) error {
	flag := resourceFlag(r)
	switch {
	case strings.Contains(r.Name, wildcard) && (r.Prefix || r.Name != wildcard):
		return fmt.Errorf("--%s %q: names are not patterns; give '*' alone for all, or their start, with no *, to --%s",
			flag, r.Name, resourceFlag(r.Prefixed()))
	case r.Type == client.ResourceTopic && strings.ContainsAny(r.Name, ", "):
		return fmt.Errorf("--%s %q: no topic has such a name; repeat the flag for each", flag, r.Name)
	case len(operations) == 0:
		return fmt.Errorf("--%s needs --operation, with some of %v", flag, operationsOn[r.Type])
	}
	for _, op := range operations {
		if !slices.Contains(operationsOn[r.Type], op) {
			return fmt.Errorf("%s means nothing for --%s, which has %v", op, flag, operationsOn[r.Type])
		}
	}
	return nil
}
