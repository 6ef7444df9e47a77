//! The graph, its edits and its verifier.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Index, IndexMut};

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::stable_graph::StableDiGraph;
use petgraph::visit::{Dfs, EdgeRef, NodeIndexable, Reversed};

use super::op::Op;
use super::value_type::{Shape, ValueType};
use crate::base::error::{Result, ensure};

/// The stable identifier of a node in a [`Graph`].
pub(crate) type NodeId = petgraph::stable_graph::NodeIndex;

/// A DAG of ops with one input and any number of outputs. An edge's weight is its operand index at its target.
#[derive(Debug, Clone)]
pub struct Graph {
    dag: StableDiGraph<Node, usize>,
    input: NodeId,
    outputs: Vec<NodeId>,
}

/// An op with the type of its result.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    /// The name from the model, which may be any text.
    pub name: String,
    pub(crate) op: Op,
    /// The type and shape of the node's value, for one sample.
    pub value_type: ValueType,
    /// The name of the trained model's tensor that holds the same values, if there is one.
    pub tensor_name: Option<String>,
}

impl Graph {
    /// Creates a graph that has only an input node of `shape`.
    pub(crate) fn new(input_name: &str, shape: Shape) -> Result<Self> {
        let (mut dag, op) = (StableDiGraph::new(), Op::Input(shape));
        let value_type = op.infer_type(&[]).map_err(|error| error.at(format!("input `{input_name}`")))?;
        let input = dag.add_node(Node { name: input_name.to_owned(), op, value_type, tensor_name: None });
        Ok(Self { dag, input, outputs: Vec::new() })
    }

    /// Adds a node, whose type is inferred from `op` and `operands`.
    pub(crate) fn add_node(&mut self, name: &str, op: Op, operands: &[NodeId]) -> Result<NodeId> {
        let value_type = self.infer_node_type(name, &op, operands)?;
        let id = self.dag.add_node(Node { name: name.to_owned(), op, value_type, tensor_name: None });
        for (operand_index, &operand) in operands.iter().enumerate() {
            self.dag.add_edge(operand, id, operand_index);
        }
        Ok(id)
    }

    pub(crate) fn set_outputs(&mut self, outputs: Vec<NodeId>) {
        self.outputs = outputs;
    }

    /// Returns the input node.
    pub fn input(&self) -> NodeId {
        self.input
    }

    /// Returns the shape of one input sample.
    pub fn input_shape(&self) -> &[usize] {
        self[self.input].value_type.shape()
    }

    /// Returns the output nodes, in the model's order.
    pub fn outputs(&self) -> &[NodeId] {
        &self.outputs
    }

    /// Returns the operands of node `id`, in order.
    pub fn operands(&self, id: NodeId) -> Vec<NodeId> {
        let mut edges: Vec<_> = self.dag.edges_directed(id, Incoming).collect();
        edges.sort_by_key(|edge| *edge.weight());
        edges.iter().map(EdgeRef::source).collect()
    }

    /// Returns the node that uses the value of `id`, if that value is used exactly once and is not an output.
    pub(crate) fn find_single_user(&self, id: NodeId) -> Option<NodeId> {
        let mut users = self.dag.neighbors_directed(id, Outgoing);
        users.next().filter(|_| users.next().is_none() && !self.outputs.contains(&id))
    }

    /// Iterates over all nodes in order of id.
    pub(super) fn nodes_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.dag.node_weights_mut()
    }

    /// One past the largest [`NodeId::index`]: the length of a table that is indexed by node.
    pub(crate) fn id_bound(&self) -> usize {
        self.dag.node_bound()
    }

    /// Returns the nodes in topological order, with ties broken by id. Nodes on a cycle are omitted.
    pub fn topological_order(&self) -> Vec<NodeId> {
        let mut pending_operand_counts = vec![0; self.id_bound()];
        for id in self.dag.node_indices() {
            pending_operand_counts[id.index()] = self.dag.edges_directed(id, Incoming).count();
        }
        let mut ready: BinaryHeap<_> = self.dag.externals(Incoming).map(Reverse).collect();
        let mut order = Vec::with_capacity(self.dag.node_count());
        while let Some(Reverse(id)) = ready.pop() {
            order.push(id);
            for user in self.dag.neighbors_directed(id, Outgoing) {
                pending_operand_counts[user.index()] -= 1;
                if pending_operand_counts[user.index()] == 0 {
                    ready.push(Reverse(user));
                }
            }
        }
        order
    }

    /// Transfers the users, outputs and tensor name of `old_id` to `new_id`, and removes `old_id`.
    /// `new_id` must not depend on `old_id`.
    pub(crate) fn replace_node(&mut self, old_id: NodeId, new_id: NodeId) {
        let uses: Vec<_> =
            self.dag.edges_directed(old_id, Outgoing).map(|edge| (edge.target(), *edge.weight())).collect();
        for (user, operand_index) in uses {
            self.dag.add_edge(new_id, user, operand_index);
        }
        self.outputs.iter_mut().filter(|output| **output == old_id).for_each(|output| *output = new_id);
        if let Some(tensor) = self.dag.remove_node(old_id).and_then(|node| node.tensor_name) {
            self[new_id].tensor_name = Some(tensor);
        }
    }

    /// Replaces node `old_id` with a `chain` of ops of the same name. The first op takes the node's operands.
    pub(crate) fn expand_node(&mut self, old_id: NodeId, chain: impl IntoIterator<Item = Op>) -> Result<()> {
        let (name, mut operands) = (self[old_id].name.clone(), self.operands(old_id));
        for op in chain {
            operands = vec![self.add_node(&name, op, &operands)?];
        }
        self.replace_node(old_id, operands[0]);
        Ok(())
    }

    /// Inserts `op` between `user` and its only operand. The new node has the name of `user`.
    pub(crate) fn insert_before(&mut self, user: NodeId, op: Op) -> Result<()> {
        let operands = self.operands(user);
        let new_id = self.add_node(&self[user].name.clone(), op, &operands)?;
        if let Some(edge) = self.dag.find_edge(operands[0], user) {
            self.dag.remove_edge(edge);
        }
        self.dag.add_edge(new_id, user, 0);
        Ok(())
    }

    /// Removes the nodes that no output depends on, except the input.
    pub(crate) fn remove_unused_nodes(&mut self) {
        let mut search = Dfs::empty(Reversed(&self.dag));
        search.stack.extend(self.outputs.iter().chain([&self.input]));
        while search.next(Reversed(&self.dag)).is_some() {}
        self.dag.retain_nodes(|_, id| search.discovered.contains(id.index()));
    }

    /// Checks that the graph is acyclic, that every op is well formed and has its declared type,
    /// that every optical value has exactly one user, and that the outputs are digital.
    pub fn verify(&self) -> Result<()> {
        let order = self.topological_order();
        ensure!(order.len() == self.dag.node_count(), "the graph has a cycle");
        ensure!(!self.outputs.is_empty(), "the graph has no output");
        for id in order {
            let Node { name, op, value_type: declared, .. } = &self[id];
            let inferred_type = self.infer_node_type(name, op, &self.operands(id))?;
            ensure!(inferred_type == *declared, "node `{name}` claims to be {declared} but is {inferred_type}");
            ensure!(matches!(op, Op::Input(_)) == (id == self.input), "node `{name}` is a second input");
            let has_valid_users = matches!(declared, ValueType::Digital(_)) || self.find_single_user(id).is_some();
            ensure!(has_valid_users, "the light of node `{name}` must go to exactly one op");
        }
        Ok(())
    }

    fn infer_node_type(&self, name: &str, op: &Op, operands: &[NodeId]) -> Result<ValueType> {
        let types: Vec<&ValueType> = operands.iter().map(|&operand| &self[operand].value_type).collect();
        op.infer_type(&types).map_err(|error| error.at(format!("node `{name}`")))
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.dag[id]
    }
}

impl IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.dag[id]
    }
}
