use std::{
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use kube::Client;

use crate::{
    AuditEvent, Builder, ControlPlane, Error, Result, User,
    audit::{self, AuditLog},
    binaries::Binaries,
    component::{Component, Launch},
    etcd::Etcd,
    files::{create_dir, write_private},
    pki::{Pki, random},
    port::Port,
    probe::Probe,
    process::{Process, Supervisor, server_command},
    user::{ADMIN, Account, Endpoint},
};

/// The system namespaces appear a moment after the server calls itself ready.
const READY_PATHS: &[&str] =
    &["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"];

/// Paths are relative to the cluster's folder.
const FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=10.0.0.0/24",
    "--cert-dir=.",
    "--tls-cert-file=serving.crt",
    "--tls-private-key-file=serving.key",
    "--token-auth-file=tokens.csv",
    "--enable-bootstrap-token-auth",
    "--client-ca-file=client-ca.crt",
    "--service-account-key-file=service-accounts.pub",
    "--service-account-signing-key-file=service-accounts.key",
    "--audit-policy-file=audit-policy.yaml",
    "--audit-log-path=audit.log",
    // In megabytes. A rotated log would hide requests from `Cluster::audit`.
    "--audit-log-maxsize=100000",
    "--allow-privileged=true",
    // Streaming lists need progress requests, which etcd 3.4 lacks before 3.4.31.
    "--feature-gates=WatchList=false",
];

/// One kube-apiserver of a [`Sandbox`](crate::Sandbox), with the rest of its [`ControlPlane`].
#[derive(Debug)]
pub struct Cluster {
    components: Vec<Component>,
    process: Mutex<Option<Process>>,
    pub(crate) has_controller_manager: bool,
    /// Only ever read, so it need not cost a cluster its unwind safety.
    pki: AssertUnwindSafe<Pki>,
    audit_log: Mutex<AuditLog>,
    admin: User,
    users: Vec<User>,
    program: PathBuf,
    flags: Vec<String>,
    dir: PathBuf,
    port: Port,
    supervisor: Arc<Supervisor>,
}

impl Cluster {
    pub(crate) async fn start(
        name: &str,
        plane: &ControlPlane,
        options: &Builder,
        supervisor: &Arc<Supervisor>,
        binaries: &Binaries,
        etcd: &Etcd,
    ) -> Result<Self> {
        let port = Port::claim()?;
        let dir = supervisor.dir().join("clusters").join(name);
        let pki = Pki::generate(name)?;
        write_files(&dir, &pki)?;
        let endpoint = Arc::new(Endpoint {
            cluster: name.to_owned(),
            url: format!("https://127.0.0.1:{}", port.number),
            ca_pem: pki.server.pem.clone(),
            ca_der: pki.server.der(),
        });

        let mut tokens = String::new();
        let mut add_user = |account: &Account| {
            let token = hex::encode(random::<24>()?);
            tokens += &account.token_file_line(&token);
            let endpoint = endpoint.clone();
            Ok(User { name: account.name.clone(), token, certificate: None, endpoint })
        };
        let admin = add_user(&Account::new(ADMIN, ["system:masters"]))?;
        let users = options.accounts.iter().map(add_user).collect::<Result<_>>()?;
        write_private(&dir.join("tokens.csv"), &tokens)?;

        let mut cluster = Self {
            components: Vec::new(),
            process: Mutex::default(),
            has_controller_manager: plane.has_controller_manager(),
            pki: AssertUnwindSafe(pki),
            audit_log: Mutex::new(AuditLog::new(dir.join("audit.log"))),
            admin,
            users,
            program: binaries.apiserver.clone(),
            flags: flags(name, &port, etcd, plane, options),
            dir,
            port,
            supervisor: supervisor.clone(),
        };
        cluster.restart().await?;
        cluster.components = cluster.start_components(plane, binaries).await?;
        cluster.until_pods_are_admitted("default").await?;
        Ok(cluster)
    }

    async fn start_components(
        &self,
        plane: &ControlPlane,
        binaries: &Binaries,
    ) -> Result<Vec<Component>> {
        let mut starts = Vec::new();
        for (name, flags) in plane.components() {
            let user = self.certificate_user(&format!("system:{name}"), "system:masters")?;
            let launch = Launch { name, program: binaries.component(name)?, flags, user };
            starts.push(Component::start(launch, &self.dir, &self.supervisor));
        }
        futures::future::try_join_all(starts).await
    }

    /// The name it was given.
    pub fn name(&self) -> &str {
        &self.admin.endpoint.cluster
    }

    /// `https://127.0.0.1:PORT`.
    pub fn url(&self) -> &str {
        &self.admin.endpoint.url
    }

    /// The port it listens on.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The certificate of the CA that signed the serving certificate.
    pub fn ca_pem(&self) -> &str {
        &self.admin.endpoint.ca_pem
    }

    /// The certificate of the CA whose client certificates the API server accepts.
    pub fn client_ca_pem(&self) -> &str {
        &self.pki.client.pem
    }

    /// The certificate of the CA that kubelets must accept from clients, and that signs their
    /// serving certificates. See [`ControlPlane::node_authorization`].
    pub fn kubelet_ca_pem(&self) -> &str {
        &self.pki.kubelet.pem
    }

    /// The user `admin`, who may do anything.
    pub fn admin(&self) -> &User {
        &self.admin
    }

    /// A new client for [`Self::admin`]. See [`User::client`].
    ///
    /// # Errors
    ///
    /// As [`User::client`].
    pub fn client(&self) -> Result<Client> {
        self.admin.client()
    }

    /// A user that was added with [`Builder::user`].
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] if no user has that name.
    pub fn user(&self, name: &str) -> Result<&User> {
        let user = self.users.iter().chain([&self.admin]).find(|user| user.name == name);
        user.ok_or_else(|| Error::Usage(format!("the sandbox has no user named {name:?}")))
    }

    /// The holder of a token that the cluster issued, such as a bootstrap token.
    pub fn with_token(&self, name: impl Into<String>, token: impl Into<String>) -> User {
        User { name: name.into(), token: token.into(), ..self.admin.clone() }
    }

    /// A member of `group` who shows a client certificate, and has no token.
    ///
    /// ```no_run
    /// # fn demo(cluster: &sandbox::Cluster) -> Result<(), sandbox::Error> {
    /// let kubelet = cluster.certificate_user("system:node:one", "system:nodes")?.client()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] if a name is empty, or [`Error::Step`] if no key can be generated.
    pub fn certificate_user(&self, name: &str, group: &str) -> Result<User> {
        if name.is_empty() || group.is_empty() {
            return Err(Error::Usage("a certificate needs a user's name and a group".into()));
        }
        Ok(User {
            certificate: Some(self.pki.client.client(name, group)?),
            ..self.with_token(name, "")
        })
    }

    /// Every request that `user` has made, oldest first. One that was answered is never missing.
    ///
    /// ```no_run
    /// # fn demo(cluster: &sandbox::Cluster) -> Result<(), sandbox::Error> {
    /// let requests = cluster.audit("operator")?;
    /// assert!(!requests.iter().any(|request| request.is_write()));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Step`] if the audit log cannot be read.
    pub fn audit(&self, user: &str) -> Result<Vec<AuditEvent>> {
        self.audit_log.lock().unwrap_or_else(PoisonError::into_inner).requests_of(user)
    }

    /// Kills the API server, as a crash would. Its objects stay in etcd, and the rest of the
    /// control plane waits for it.
    pub fn stop(&self) {
        self.replace_process(None);
    }

    /// Kills the API server if it runs, starts it on the same port and waits until it is ready.
    ///
    /// # Errors
    ///
    /// [`Error::Process`] if the server exits, or is not ready within three minutes.
    pub async fn restart(&self) -> Result<()> {
        self.stop();
        let mut command = server_command(&self.program);
        command.current_dir(&self.dir).args(&self.flags);
        let name = format!("kube-apiserver-{}", self.name());
        let mut process = self.supervisor.spawn(&name, &mut command)?;
        let probe = Probe::new(&self.admin, self.port.number)?;
        process.until_ready(|| probe.finds(READY_PATHS)).await?;
        self.replace_process(Some(process));
        Ok(())
    }

    fn replace_process(&self, process: Option<Process>) {
        *self.process.lock().unwrap_or_else(PoisonError::into_inner) = process;
    }
}

fn write_files(dir: &Path, pki: &Pki) -> Result<()> {
    create_dir(dir)?;
    write_private(&dir.join("audit-policy.yaml"), audit::POLICY)?;
    pki.files()?.iter().try_for_each(|(name, content)| write_private(&dir.join(name), content))
}

fn flags(
    name: &str,
    port: &Port,
    etcd: &Etcd,
    plane: &ControlPlane,
    options: &Builder,
) -> Vec<String> {
    let issuer = format!("https://{name}.sandbox.invalid");
    let mut flags: Vec<_> = FLAGS.iter().map(ToString::to_string).collect();
    flags.extend([
        format!("--secure-port={}", port.number),
        format!("--etcd-servers={}", etcd.url),
        format!("--etcd-prefix=/{name}"),
        format!("--service-account-issuer={issuer}"),
    ]);
    let audiences = std::iter::once(&issuer).chain(&options.audiences);
    flags.extend(audiences.map(|audience| format!("--api-audiences={audience}")));
    flags.extend(plane.apiserver_flags());
    flags.extend(options.flags.iter().cloned());
    flags
}
